package deploy_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// stack is the compose file, running as a project of its own with every port on loopback.
type stack struct {
	t       *testing.T
	project string
	program []string
	env     []string
	// addr has the published addresses, by the variable that sets the port.
	addr     map[string]string
	quic     []string
	balancer string
}

func newStack(t *testing.T) *stack {
	_, err := try(nil, "", "docker", "info")
	lacking(t, "Docker", err)
	s := &stack{t: t, project: "farhubtest" + strings.ToLower(rand.Text()[:6]), program: []string{"docker", "compose"}, addr: map[string]string{}}
	if _, err := try(nil, "", "docker", "compose", "version"); err != nil {
		s.program = []string{need(t, "docker-compose")}
	}
	dir := must(filepath.Abs(composeDir))
	subnet, firstQUIC := fmt.Sprint("172.30.", 100+os.Getpid()%150), 11000+os.Getpid()%100*8
	s.balancer = subnet + ".2"
	s.env = append(buildImages(t, s.project),
		"COMPOSE_PROJECT_NAME="+s.project, "COMPOSE_FILE="+dir+"/compose.yaml:"+dir+"/compose.quic.yaml", "COMPOSE_HTTP_TIMEOUT=240",
		"FARHUB_EDGE_BIND=127.0.0.1", "FARHUB_NET="+subnet, fmt.Sprintf("FARHUB_QUIC_PORTS=%d-%d", firstQUIC, firstQUIC+7))
	for i := range 8 {
		s.quic = append(s.quic, fmt.Sprint("quic://127.0.0.1:", firstQUIC+i))
	}
	for _, name := range []string{"FARHUB_WS", "FARHUB_ENROL", "FARHUB_API", "PROMETHEUS", "GRAFANA"} {
		s.addr[name] = rig.FreeAddr(t)
		s.env = append(s.env, name+"_PORT="+strings.TrimPrefix(s.addr[name], "127.0.0.1:"))
	}
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := s.try("", "logs", "--no-color", "--tail=25")
			t.Log(logs)
		}
		s.compose("down", "--volumes", "--timeout=0")
	})
	return s
}

func (s *stack) try(stdin string, args ...string) (string, error) {
	return try(s.env, stdin, slices.Concat(s.program, args)...)
}

func (s *stack) compose(args ...string) string {
	s.t.Helper()
	out, err := s.try("", args...)
	if err != nil {
		s.t.Fatal(err)
	}
	return out
}

func (s *stack) cli(args ...string) string {
	s.t.Helper()
	return s.compose(append([]string{"run", "--rm", "-T", "cli"}, args...)...)
}

func (s *stack) up() string {
	s.t.Helper()
	out, err := try(s.env, "", composeDir+"/up")
	if err != nil {
		s.t.Fatal(err)
	}
	return out
}

// containers lists those of a service that are running.
func (s *stack) containers(service string) []string {
	out, _ := try(nil, "", "docker", "ps", "--quiet", "--filter", "label=com.docker.compose.project="+s.project,
		"--filter", "label=com.docker.compose.service="+service)
	return strings.Fields(out)
}

func (s *stack) awaitHealthy(container string) {
	s.t.Helper()
	await(s.t, "the health of "+container, func() error {
		if status := run(s.t, "docker", "inspect", "--format", "{{.State.Health.Status}}", container); status != "healthy" {
			return errors.New(status)
		}
		return nil
	})
}

// Dial reaches a NATS server by its container's address, since none is published.
func (s *stack) Dial(network, address string) (net.Conn, error) {
	service, port, _ := net.SplitHostPort(address)
	for _, container := range s.containers(service) {
		out, _ := try(nil, "", "docker", "inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", container)
		if ip := net.ParseIP(strings.TrimSpace(out)); ip != nil {
			return net.DialTimeout(network, net.JoinHostPort(ip.String(), port), time.Second)
		}
	}
	return nil, fmt.Errorf("%s is not on the network", service)
}

const natsURLs = "tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222"

// as returns the options to connect to NATS with the certificate in a service's container.
func (s *stack) as(service string) []nats.Option {
	dir := s.t.TempDir()
	container := strings.Fields(s.compose("ps", "--quiet", service))[0]
	run(s.t, "docker", "cp", container+":/tls/.", dir)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(dir+"/tls.crt", dir+"/tls.key"))}}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(dir + "/ca.crt")))
	return []nats.Option{nats.SkipHostLookup(), nats.SetCustomDialer(s), nats.Secure(config)}
}

func (s *stack) admin() *dispatch.Client {
	client := must(dispatch.Connect(context.Background(), dispatch.Config{URL: natsURLs, Options: s.as("edge-token")}))
	s.t.Cleanup(client.Close)
	return client
}

// query returns the values of an instant query, NaN included.
func (s *stack) query(expr string) (values []float64, err error) {
	body, err := rig.Get("http://" + s.addr["PROMETHEUS"] + "/api/v1/query?query=" + url.QueryEscape(expr))
	if err != nil {
		return nil, err
	}
	var answer struct {
		Data struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	err = json.Unmarshal([]byte(body), &answer)
	for _, series := range answer.Data.Result {
		values = append(values, must(strconv.ParseFloat(strings.Trim(string(series.Value[1]), `"`), 64)))
	}
	return values, err
}

// checkQuery fails unless a query has exactly these values.
func (s *stack) checkQuery(expr string, want ...float64) error {
	got, err := s.query(expr)
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("got %v, want %v", got, want)
	}
	return err
}

func (s *stack) awaitQuery(expr string, want ...float64) {
	s.t.Helper()
	await(s.t, expr, func() error { return s.checkQuery(expr, want...) })
}
