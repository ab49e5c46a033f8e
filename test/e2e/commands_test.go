package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/intstr"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

func (s *site) metrics() string {
	response, err := http.Get("http://" + s.Sim.Containers("webhook")[0].Address(intstr.FromString("metrics")) + "/metrics")
	s.must(err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	s.must(err)
	return string(text)
}

// untilSamePlan waits until the live plan holds a text, and a dump of the cluster gives the same plan.
func (s *site) untilSamePlan(text string, dump func() string) {
	s.t.Helper()
	s.untilSame("the plan from a file is the live one, with "+text, func() (string, string) {
		live := s.cli("plan", "-o", "json")
		if !strings.Contains(live, text) {
			return text, live
		}
		return live, s.cli("plan", "-o", "json", "-f", s.tempFile(dump()))
	})
}

func TestAPlanIsTheSameLiveAndFromFiles(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VMIRS("web").Restartable(), fixture.VM("cam").Bridged())
	s.untilSamePlan(`"method": "restart"`, func() string { return s.cli("snapshot") })
	s.untilSamePlan(`"method": "restart"`, func() string { return s.cli("snapshot", "-o", "json") })
	s.untilSamePlan(`"method": "restart"`, func() string { return s.kubectl("get", "nodes,ns,cm,pods,vm,vmi,vmirs,vmim,kv", "-A", "-o", "yaml") })
	assert.Empty(t, s.disturbed())
}

func TestSetHomeAndRun(t *testing.T) {
	s := newSite(t, notRemembering)
	s.away(fixture.VM("db").Home(), fixture.VMIRS("web").Restartable().Home(), fixture.VM("stays"))
	assert.Contains(t, s.exec("failback", "check").out, "VMs with no home are never moved: apps/db")
	s.cli("set-home", "--all", "-A", "--nodes", "a", "--dry-run")
	assert.Empty(t, s.why("db"))
	s.cli("set-home", "--all", "-n", fixture.Namespace, "--here")
	assert.Equal(t, 2, s.exec("failback", "set-home", "stays", "typo", "-n", fixture.Namespace, "--nodes", "a").code)
	s.cli("set-home", "db", "vmirs/web", "-n", fixture.Namespace, "--nodes", "c,a")

	run := s.exec("failback", "run", "--wait")
	assert.Zero(t, run.code)
	assert.Contains(t, run.errOut, "apps/db: migrate from b to c: succeeded")
	assert.Equal(t, lab.Places{"db": "c", "web": "c", "stays": "b"}, s.places())
	assert.Regexp(t, `RUN +FOR .*\n.* failback-descheduler-\w+ +failback run, by admin +active +2 +0 `, s.cli("history"))
}

func TestWhatAnOperatorSeesOfAReturn(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("cam").Bridged(), fixture.VM("other").Home("c"))
	s.reboot("a")
	s.serveAll()
	s.serve()
	assert.ElementsMatch(t, []string{"NoReturnOwed"}, s.events("other"), "a triggered Job serves only the nodes that have returned")
	assert.ElementsMatch(t, []string{"NeedsRestart"}, s.events("cam"))
	assert.ElementsMatch(t, []string{"MovingHome", "MovedHome"}, without(s.events("db"), "HomeNotReady"))
	assert.ElementsMatch(t, []string{"ReturnNoticed", "ReturnProceeding", "MovingHome", "MovedHome"}, without(s.events("a"), "ReturnWaiting"))
	s.until("the metrics count cam", func() bool { return strings.Contains(s.metrics(), `failback_vms_away{reason="NeedsRestart"} 1`) })
	s.kubectl("annotate", "vm", "cam", "-n", fixture.Namespace, names.Method+"=never")
	s.until("the return is served", func() bool {
		s.serve()
		return slices.Contains(s.events("a"), "ReturnServed")
	})
	s.until("the metrics have caught up", func() bool { return strings.Contains(s.metrics(), "failback_returns_owed 0") })
	metrics := s.metrics()
	for _, series := range []string{
		`failback_vms_away{reason="OptedOut"} 1`, `failback_moves_total{method="migrate",result="succeeded"} 1`, "failback_return_to_home_seconds_count 1",
		"failback_boot_watch_last_success_timestamp_seconds 1.", "failback_certificate_expiry_timestamp_seconds 1.", `failback_admission_duration_seconds_count{webhook="stamp"}`,
	} {
		assert.Contains(t, metrics, series)
	}
	for _, name := range regexp.MustCompile(`failback_\w+`).FindAllString(s.read("kustomize/components/monitoring/alerts.yaml"), -1) {
		assert.Contains(t, metrics, "# TYPE "+name+" ", "an alert uses it")
	}
	for _, match := range regexp.MustCompile(`# TYPE (failback_\w+)`).FindAllStringSubmatch(metrics, -1) {
		assert.Contains(t, s.read("docs/monitoring.md"), match[1])
	}
}

func (s *site) read(file string) string {
	text, err := os.ReadFile(filepath.Join(s.Root, file))
	s.must(err)
	return string(text)
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	s := newSite(t)
	s.undo("delete", "cronjob", "-n", "kube-system", "rival")
	s.kubectl("create", "cronjob", "-n", "kube-system", "rival", "--image=descheduler", "--schedule=@yearly")
	check := s.exec("failback", "check")
	assert.Equal(t, 3, check.code)
	assert.Regexp(t, `boot-watch +failed +the CronJob is suspended`, check.out)
	assert.Regexp(t, `other-deschedulers +warning .*CronJob kube-system/rival`, check.out)
	assert.Regexp(t, `stamping +ok`, check.out)
}
