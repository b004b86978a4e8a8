package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

const cloudHub = "modules.cloudhub."

// fromCloudcore turns the keys of a cloudcore.yaml into flags, and returns those that have no counterpart.
func (f *configFile) fromCloudcore() (unused []string, err error) {
	source, flags := f.values, settings{}
	if kind, ok := source["kind"]; ok && !strings.EqualFold(kind.text, "CloudCore") {
		return nil, fmt.Errorf("line %d: the kind is %q, and only CloudCore is known", kind.line, kind.text)
	} else if !source.hasSection(cloudHub) {
		return nil, errors.New("this looks like a cloudcore.yaml, but it has no modules.cloudHub")
	}
	take := func(key string) string {
		value := source[normal(key)]
		delete(source, normal(key))
		return value.text
	}
	set := func(flag, value string) {
		if value != "" {
			flags[normal(flag)] = setting{text: value}
		}
	}
	duration := func(flag, key string, unit float64) {
		line := source[normal(cloudHub+key)].line
		if text := take(cloudHub + key); text != "" {
			n, parseErr := strconv.ParseFloat(text, 64)
			if set(flag, strconv.FormatFloat(n*unit, 'f', -1, 64)+"s"); parseErr != nil {
				err = fmt.Errorf("line %d: %s is %q, and must be a number", line, key, text)
			}
		}
	}
	off := func(section string) bool {
		return slices.Contains([]string{"false", "no", "off"}, strings.ToLower(take(cloudHub+section+".enable")))
	}

	take("kind")
	take("apiVersion")
	set("metrics-addr", take("commonConfig.monitorServer.bindAddress"))
	set("node-limit", take(cloudHub+"nodeLimit"))
	set("advertise", strings.Trim(take(cloudHub+"advertiseAddress")+","+take(cloudHub+"dnsNames"), ","))
	duration("keepalive", "keepaliveInterval", 1)
	duration("write-timeout", "writeTimeout", 1)
	duration("cert-life", "edgeCertSigningDuration", 24*60*60)
	for _, l := range [][3]string{{"websocket", "ws-addr", "10000"}, {"quic", "quic-addr", "10001"}, {"https", "enrol-addr", "10002"}} {
		host, port := take(cloudHub+l[0]+".address"), take(cloudHub+l[0]+".port")
		if off(l[0]) {
			flags[normal(l[1])] = setting{}
		} else if host+port != "" {
			set(l[1], net.JoinHostPort(host, cmp.Or(port, l[2])))
		}
	}
	if path := take(cloudHub + "unixsocket.address"); !off("unixsocket") {
		set("unix-socket", strings.TrimPrefix(path, "unix://"))
	}
	// cloudcore names these files by default, and falls back to a Secret when they are missing.
	if exists(source[cloudHub+"tlscafile"].text) && exists(source[cloudHub+"tlscakeyfile"].text) {
		set("ca-cert", take(cloudHub+"tlsCAFile"))
		set("ca-key", take(cloudHub+"tlsCAKeyFile"))
	}

	known := strings.Fields(normal(`enable tlsCAFile tlsCAKeyFile tlsCertFile tlsPrivateKeyFile tokenRefreshDuration
		quic.maxIncomingStreams authorization authorization.enable authorization.debug authorization.modes`))
	for _, key := range source.inOrder() {
		name := f.names[key]
		if rest, ok := strings.CutPrefix(key, cloudHub); ok && !slices.Contains(known, rest) {
			return nil, fmt.Errorf("line %d: unknown key %q", source[key].line, name)
		} else if parts := strings.Split(name, "."); !ok && strings.HasPrefix(key, "modules.") {
			name = parts[0] + "." + parts[1] // the section, not each of its keys
		} else if !ok {
			name = parts[0]
		}
		if !slices.Contains(unused, name) {
			unused = append(unused, name)
		}
	}
	f.values = flags
	return unused, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
