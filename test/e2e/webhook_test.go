package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// stamps says for each launcher pod whether it is stamped.
func (s *site) stamps() map[types.UID]bool {
	stamps := map[types.UID]bool{}
	for _, pod := range s.pods() {
		stamps[pod.UID] = pod.Annotations[names.Evict] == "true"
	}
	return stamps
}

// untilStamps waits until the very pods that there are now all have the stamp, or all lack it.
func (s *site) untilStamps(want bool, after func()) {
	s.t.Helper()
	pods := s.stamps()
	require.NotEmpty(s.t, pods)
	for uid, stamped := range pods {
		require.NotEqual(s.t, want, stamped)
		pods[uid] = want
	}
	after()
	s.until("the stamps have changed, and no pod has", func() bool { return assert.ObjectsAreEqual(pods, s.stamps()) })
}

// hangWebhook stops both replicas until the returned function is called.
func (s *site) hangWebhook() (resume func()) {
	replicas := s.Sim.Containers("webhook")
	require.Len(s.t, replicas, 2)
	signal := func(signal syscall.Signal) {
		for _, c := range replicas {
			c.Signal(signal)
		}
	}
	signal(syscall.SIGSTOP)
	return func() { signal(syscall.SIGCONT) }
}

func TestAHungWebhookDelaysAVMByUnderThreeSeconds(t *testing.T) {
	s := newSite(t)
	resume := s.hangWebhook()
	// A busy machine may miss the deadline once. A longer timeout in the manifests would miss it every time.
	require.True(t, slices.ContainsFunc(fixture.Several(3, "bare", fixture.VMI), func(guest *fixture.Guest) bool {
		ctx, cancel := context.WithTimeout(s.ctx, 3*time.Second)
		defer cancel()
		return s.Client.Create(ctx, guest.Object()) == nil
	}))
	s.must(s.Create(s.ctx, fixture.VM("db"), fixture.VMIRS("web")))
	assert.Contains(t, s.exec("failback", "check").out, "was not stamped")
	resume()

	s.reboot("c") // A return brings the hourly backfill forward.
	s.untilStamps(true, s.serve)
}

func TestOptOutsAndScope(t *testing.T) {
	s := newSite(t)
	s.must(s.Create(s.ctx, fixture.VM("db"), fixture.VMI("bare")))
	s.untilStamps(false, func() {
		s.kubectl("annotate", "-n", fixture.Namespace, "vm/db", "vmi/bare", names.Method+"=never")
	})
	s.untilStamps(true, func() {
		s.kubectl("annotate", "-n", fixture.Namespace, "vm/db", "vmi/bare", names.Method+"-")
	})
	s.must(s.Create(s.ctx, fixture.VMIRS("web")))
	for _, enabled := range []bool{false, true} {
		s.untilStamps(enabled, func() {
			s.kubectl("label", "--overwrite", "namespace", fixture.Namespace, fmt.Sprint(names.Enabled, "=", enabled))
			s.tick()
		})
	}
}

// served returns the serial number of the certificate that a replica serves, which the injected CA must accept.
func (s *site) served(c *sim.Container) string {
	hooks, roots := &admissionv1.MutatingWebhookConfiguration{}, x509.NewCertPool()
	s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: names.Webhook}, hooks))
	roots.AppendCertsFromPEM(hooks.Webhooks[0].ClientConfig.CABundle)
	connection, err := tls.Dial("tcp", c.Address(intstr.FromString("admission")), &tls.Config{RootCAs: roots, ServerName: "failback-webhook.failback-system.svc"})
	s.must(err)
	defer func() { _ = connection.Close() }()
	return connection.ConnectionState().PeerCertificates[0].SerialNumber.String()
}

func TestTheCertificateIsRenewedUnderAStreamOfCreates(t *testing.T) {
	s := newSite(t)
	replicas, created := s.Sim.Containers("webhook"), 0
	streamUntil := func(what string, holds func(*sim.Container) bool) {
		s.until(what, func() bool {
			for range 3 {
				created++
				vmi := fixture.VMI(fmt.Sprint("vmi", created)).Object()
				s.create(vmi)
				require.Equal(t, "true", vmi.GetAnnotations()[names.Evict])
				s.must(s.Client.Delete(s.ctx, vmi))
			}
			return holds(replicas[0]) && holds(replicas[1])
		})
	}
	for _, halfWritten := range []bool{false, true} {
		s.until("no renewal is under way", func() bool {
			return !strings.Contains(s.kubectl("get", "certificate", "-n", names.DefaultNamespace, "-o", "jsonpath={..conditions[*].type}"), "Issuing")
		})
		old := s.served(replicas[0])
		if halfWritten {
			for _, c := range replicas {
				s.must(os.Truncate(filepath.Join(c.MountDir("tls"), corev1.TLSPrivateKeyKey), 100))
				s.must(os.Truncate(c.Log, 0))
			}
			streamUntil("the broken pair is seen", func(c *sim.Container) bool {
				require.Equal(t, old, s.served(c))
				return strings.Contains(c.Tail(), "failed to find any PEM data")
			})
		}
		// This is what `cmctl renew` does.
		s.kubectl("patch", "certificate", "-n", names.DefaultNamespace, names.Webhook, "--subresource=status", "--type=json", "-p",
			`[{"op":"add","path":"/status/conditions/-","value":{"type":"Issuing","status":"True","reason":"ManuallyTriggered"}}]`)
		streamUntil("the new certificate is served", func(c *sim.Container) bool { return s.served(c) != old })
	}
}

func TestBadSettings(t *testing.T) {
	s := newSite(t, lab.Settings{"namespaces": "default"})
	s.away(fixture.VM("db"))
	assert.ErrorContains(t, s.Set(s.ctx, lab.Settings{"settleTime": "5"}), `settleTime: "5": has no unit; add s, m, h or d (a right value: "2m")`)
	assert.ErrorContains(t, s.Set(s.ctx, lab.Settings{"maxParalel": "1"}), `the nearest is "maxParallel"`)

	resume := s.hangWebhook()
	s.set("namespaces", "not a name!")
	resume()
	s.reboot("a")
	assert.False(t, s.ended(s.startTick()).Succeeded)
	status := s.exec("failback", "status")
	assert.Equal(t, 3, status.code)
	assert.Contains(t, status.out, `STOPPED: bad setting in failback-config: namespaces: "not a name!"`)
	assert.Nil(t, s.job())

	s.until("the webhook knows", func() bool { return strings.Contains(s.metrics(), "failback_settings_valid 0") })
	vmi := fixture.VMI("probe").In("default").Object()
	s.must(s.Client.Create(s.ctx, vmi, client.DryRunAll))
	assert.Equal(t, "true", vmi.GetAnnotations()[names.Evict], "the last good scope holds")

	s.set("namespaces", "")
	s.serveAll()
	assert.Equal(t, "a", s.places()["db"])
}

func TestAnEditOfTheScheduleReachesTheCronJob(t *testing.T) {
	s := newSite(t, lab.Settings{"schedule": " @Hourly\n", "timeZone": "Europe/Berlin"})
	s.until("the CronJob has it", func() bool {
		return s.kubectl("get", "cronjob", "-n", names.DefaultNamespace, names.BootWatch, "-o", "jsonpath={.spec.schedule} {.spec.timeZone}") == "@hourly Europe/Berlin"
	})
}
