package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/wire"
)

// batchResult counts a batch as it goes. Each line that is not sent is named on standard error.
type batchResult struct {
	Accepted int `json:"accepted"`
	// Other counts envelopes that are not stored, by what was done instead.
	Other       map[string]uint64 `json:"other,omitempty"`
	FailedLines []int             `json:"failedLines"`
	Outcomes    map[string]uint64 `json:"outcomes,omitempty"`

	mu       sync.Mutex
	receipts []dispatch.Receipt
	terminal bool
}

func (b *batchResult) fail(line int, err error) {
	b.FailedLines = append(b.FailedLines, line)
	verdict := "not sent"
	if errors.Is(err, dispatch.ErrUnavailable) || errors.Is(err, dispatch.ErrHubLost) || errors.Is(err, dispatch.ErrTimeout) {
		verdict = "may have been sent"
	}
	b.clear()
	fmt.Fprintf(os.Stderr, "line %d: %s: %s\n", line, verdict, cli.Plain(err.Error()))
}

func (b *batchResult) clear() {
	if b.terminal {
		fmt.Fprint(os.Stderr, "\r\033[K")
	}
}

func (b *batchResult) String() string {
	return fmt.Sprintf("accepted %d, failed %d%s%s", b.Accepted, len(b.FailedLines), counts(b.Other), counts(b.Outcomes))
}

// showProgress redraws the counts until the returned function is called.
func (b *batchResult) showProgress(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		for start := time.Now(); b.terminal && broker.Sleep(ctx, 100*time.Millisecond); {
			b.mu.Lock()
			b.clear()
			fmt.Fprintf(os.Stderr, "%s (%.1fs)", b, time.Since(start).Seconds())
			b.mu.Unlock()
		}
	})
	return func() { cancel(); wg.Wait(); b.clear() }
}

func (c *sendCmd) sendBatch(ctx context.Context, client *dispatch.Client) error {
	file, err := openInput(c.Batch)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// A pipe that stays open must not keep a signal from ending the command.
	input, feed := io.Pipe()
	go func() { _, err := io.Copy(feed, cli.Text(file)); feed.CloseWithError(err) }()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()

	b := &batchResult{Other: map[string]uint64{}, FailedLines: []int{}, terminal: term.IsTerminal(int(os.Stderr.Fd()))}
	stop := b.showProgress(ctx)
	err = c.publishAll(ctx, client, wire.NewBatchReader(input), b)
	missed := 0
	if c.Wait && ctx.Err() == nil {
		outcomes, waitErr := c.wait(ctx, client, b.receipts)
		b.mu.Lock()
		err, b.Outcomes = errors.Join(err, waitErr), map[string]uint64{}
		for _, outcome := range outcomes {
			// A batch may hold several versions of a key, of which only the last need arrive.
			if b.Outcomes[outcome.String()]++; !delivered(outcome) && outcome != dispatch.Superseded {
				missed++
			}
		}
		b.mu.Unlock()
	}
	stop()
	if len(b.FailedLines) > 0 {
		err = errors.Join(err, fmt.Errorf("%d envelopes failed; each is named above by its line, and the others were sent", len(b.FailedLines)))
	} else if err == nil && missed > 0 {
		err = fmt.Errorf("%d envelopes are not known to have arrived; see `dispatcher nodes`", missed)
	}
	return errors.Join(c.Print(b, func(row func(...any)) { row(b) }), err)
}

func (c *sendCmd) publishAll(ctx context.Context, client *dispatch.Client, reader *wire.BatchReader, b *batchResult) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	for first := true; ; first = false {
		e, line, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF) && first:
			return fmt.Errorf("--batch %s holds no envelopes", c.Batch)
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, wire.ErrInvalid), errors.Is(err, wire.ErrTooLarge):
			b.mu.Lock()
			b.fail(line, err)
			b.mu.Unlock()
			continue
		case err != nil:
			return fmt.Errorf("nothing from line %d on was sent: %w", line, err)
		}
		wg.Add(1)
		client.Publish(ctx, e, c.TTL, func(p dispatch.Published, err error) {
			defer wg.Done()
			b.mu.Lock()
			defer b.mu.Unlock()
			switch {
			case err != nil:
				b.fail(line, err)
			case p.Action != dispatch.Queued:
				b.Other[string(p.Action)]++
			default:
				if b.Accepted++; c.Wait {
					b.receipts = append(b.receipts, p.Receipt)
				}
			}
		})
	}
}
