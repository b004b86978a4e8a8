package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// buildImages makes every image of the compose file without a registry, and returns the variables that name them.
//
// Farhub's has the Dockerfile's own last stage. Its programs are linked on this machine, where the packages are compiled
// already. The others stand in for the official images, with the same programs; Grafana's only stays up.
func buildImages(t *testing.T, project string) (env []string) {
	haproxy, prometheus, busybox := need(t, "haproxy"), need(t, "prometheus"), need(t, "busybox")
	build := func(variable, dockerfile string, fill func(dir string)) {
		dir, tag := t.TempDir(), project+"/"+strings.ToLower(variable)
		fill(filepath.Join(dir, "root"))
		must(0, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644))
		run(t, "docker", "build", "--quiet", "--force-rm", "--label", "project="+project, "--tag", tag, dir)
		env = append(env, variable+"_IMAGE="+tag)
	}
	t.Cleanup(func() {
		run(t, "docker", "image", "prune", "--all", "--force", "--filter", "label=project="+project)
	})
	link := func(dir string, packages ...string) {
		if out, err := try(nil, "", append([]string{
			"go", "-C", repo, "build", "-o", dir + "/", "-ldflags", "-s -w -linkmode external -extldflags -static",
		}, packages...)...); err != nil {
			t.Fatal(out, err)
		}
	}

	dockerfile := string(must(os.ReadFile(composeDir + "/Dockerfile")))
	lastStage := dockerfile[strings.LastIndex(dockerfile, "\nFROM "):]
	build("FARHUB", "FROM scratch AS build\nLABEL project="+project+"\nCOPY root /\n"+lastStage, func(root string) {
		link(root+"/out/bin", "./cmd/hub", "./cmd/dispatcher", "./deploy/compose/stack")
		run(t, "mkdir", "-p", root+"/out/data", root+"/etc/ssl/certs")
		must(0, os.WriteFile(root+"/etc/ssl/certs/ca-certificates.crt", nil, 0o644))
	})

	standIn := func(variable, rest string, programs ...string) {
		build(variable, "FROM scratch\nCOPY root /\n"+rest, func(root string) {
			run(t, "mkdir", "-p", root+"/usr/local/bin", root+"/empty")
			for _, program := range append(programs, busybox) {
				run(t, "cp", program, root+"/usr/local/bin/")
				libraries, _ := exec.Command("ldd", program).Output() // it fails for a static program
				for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
					run(t, "cp", "--parents", "--dereference", library, root)
				}
			}
			must(0, os.Symlink("busybox", root+"/usr/local/bin/wget"))
		})
	}
	nats := t.TempDir()
	link(nats, "github.com/nats-io/nats-server/v2")
	standIn("NATS", "", nats+"/nats-server")
	standIn("HAPROXY", "", haproxy)
	standIn("PROMETHEUS", `COPY --chown=65534:65534 root/empty /prometheus
USER 65534
ENTRYPOINT ["prometheus"]`, prometheus)
	standIn("GRAFANA", "STOPSIGNAL SIGKILL\n"+`CMD ["busybox", "sleep", "3600"]`)
	return env
}
