package broker

import (
	"os"
	"path/filepath"
	"strings"
)

// URLFile is where, in a hub's data directory, the embedded server leaves its URL and credentials.
const URLFile = "nats.url"

// LocalURL finds the embedded server of the hub that uses dataDir.
func LocalURL(dataDir string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dataDir, URLFile))
	return strings.TrimSpace(string(data)), err
}
