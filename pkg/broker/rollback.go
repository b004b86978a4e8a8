package broker

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
)

// noteAck is given the sequence of a write, and the highest that had been given when the write began. If it is no
// higher, NATS has lost writes that it had acknowledged: its disks were put back from a snapshot, or it does not sync
// and lost power. No read can show that, since a replica or a deposed leader may merely be behind.
//
// Positions in the queues are then going to be used again, so the store gets a new generation, as after a restore.
func (s *Stream) noteAck(before, seq uint64) error {
	if seq > before {
		for old := before; old < seq && !s.acked.CompareAndSwap(old, seq); {
			old = s.acked.Load()
		}
		return nil
	}
	c := s.conn
	cause := fmt.Errorf("%w: %s went back from sequence %d to %d, so accepted messages are gone; restart to use what is left",
		ErrStoreLost, s.Name, before, seq)
	// A Stream with no memory, in case it is this one that went back.
	_, err := c.stream("META", "meta").Update(c.ctx, InstallSubject, func(old []byte) ([]byte, error) {
		var in Install
		if json.Unmarshal(old, &in) != nil || in.Generation != c.Install.Generation {
			return old, nil
		}
		in.Generation = rand.Text()
		return json.Marshal(in)
	})
	if err != nil {
		c.Log.Warn("could not give the store a new generation", "error", err)
	}
	c.lose(cause)
	return fmt.Errorf("%w: %w", ErrUnavailable, cause)
}
