package bench

import (
	"time"

	"github.com/prometheus/procfs"
)

// Figure is one measurement.
type Figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
}

// Millis is a time in milliseconds.
func Millis(name string, d time.Duration) Figure { return Figure{name, d.Seconds() * 1e3, "ms"} }

func micros(name string, d time.Duration) Figure { return Figure{name, d.Seconds() * 1e6, "µs"} }

// PerSecond is the rate of n things in a time.
func PerSecond(name string, n int, d time.Duration) Figure {
	return Figure{name, float64(n) / d.Seconds(), "/s"}
}

// KiBEach shares bytes among n things.
func KiBEach(name string, bytes, n int) Figure {
	return Figure{name, float64(bytes) / 1024 / float64(n), "KiB"}
}

// Usage is what processes have used.
type Usage struct {
	CPU time.Duration
	RSS int
}

// Processes are the IDs of processes on this machine. Where there is no /proc, their usage is zero.
type Processes []int

// Usage sums over the processes.
func (pids Processes) Usage() (u Usage) {
	for _, pid := range pids {
		if proc, err := procfs.NewProc(pid); err == nil {
			if stat, err := proc.Stat(); err == nil {
				u.CPU, u.RSS = u.CPU+time.Duration(stat.CPUTime()*float64(time.Second)), u.RSS+stat.ResidentMemory()
			}
		}
	}
	return u
}
