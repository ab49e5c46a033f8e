package webhook

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
)

var (
	vmsAway        = prometheus.NewDesc("failback_vms_away", "VMs that are away from home, as of the last plan.", []string{"reason"}, nil)
	vmsAwayIn      = prometheus.NewDesc("failback_vms_away_by_namespace", "The same, by the VMs' namespace.", []string{"vm_namespace"}, nil)
	vmsDue         = prometheus.NewDesc("failback_vms_due", "VMs that will be home soon with nobody acting, or 0 if boot-watch has not said lately.", nil, nil)
	vmsDown        = prometheus.NewDesc("failback_vms_down_with_home", "VMs on a dead node that nobody has fenced.", nil, nil)
	modeIs         = prometheus.NewDesc("failback_mode", "1 for the present mode, and 0 for the others.", []string{"mode"}, nil)
	movesTotal     = prometheus.NewDesc("failback_moves_total", "Moves that have ended.", []string{"method", "result"}, nil)
	toHome         = prometheus.NewDesc("failback_return_to_home_seconds", "Time from a node's return to a VM's arrival.", nil, nil)
	returnsPending = prometheus.NewDesc("failback_returns_owed", "Nodes whose return is pending.", nil, nil)
	lastSuccess    = prometheus.NewDesc("failback_boot_watch_last_success_timestamp_seconds", "When boot-watch last succeeded, or 0.", nil, nil)
	nextDue        = prometheus.NewDesc("failback_boot_watch_next_due_timestamp_seconds", "The tick at which boot-watch must next succeed, or 0.", nil, nil)
	restartsHalted = prometheus.NewDesc("failback_restarts_halted", "VMs that failback restarted, and that are still down.", nil, nil)
	jobFailing     = prometheus.NewDesc("failback_job_failing", "Jobs in a row that could not start, or died.", nil, nil)
	settingsValid  = prometheus.NewDesc("failback_settings_valid", "1 if failback-config is good, else 0.", nil, nil)
	homesValid     = prometheus.NewDesc("failback_homes_valid", "0 if rememberHomes is on and failback-homes is unusable, else 1.", nil, nil)
	certExpiry     = prometheus.NewDesc("failback_certificate_expiry_timestamp_seconds", "When the certificate being served expires.", nil, nil)
)

// metrics reports the counts that boot-watch and the Job have stored: those two do not live long enough to be scraped.
type metrics struct {
	cluster *cluster
	certs   *certwatcher.CertWatcher
	latency *prometheus.HistogramVec
}

func newMetrics(cl *cluster, certs *certwatcher.CertWatcher) *metrics {
	return &metrics{cl, certs, prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "failback_admission_duration_seconds", Help: "Time spent on one admission request.", Buckets: prometheus.ExponentialBuckets(0.0001, 3, 10),
	}, []string{"webhook"})}
}

func (m *metrics) handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, m.latency, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

func (m *metrics) timed(webhook string, next http.Handler) http.Handler {
	observer := m.latency.WithLabelValues(webhook)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer prometheus.NewTimer(observer).ObserveDuration()
		next.ServeHTTP(w, r)
	})
}

// Describe sends nothing, because the stored series come and go with the state.
func (*metrics) Describe(chan<- *prometheus.Desc) {}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	timestamp := func(desc *prometheus.Desc, t time.Time) { gauge(desc, float64(max(0, t.Unix()))) }
	if cert, err := m.certs.GetCertificate(nil); err == nil && cert != nil && cert.Leaf != nil {
		timestamp(certExpiry, cert.Leaf.NotAfter)
	}
	truth := map[bool]float64{true: 1}
	gauge(settingsValid, truth[!m.cluster.settingsBad.Load()])
	if settings := m.cluster.settings.Load(); settings != nil {
		for _, mode := range []config.Mode{config.Active, config.Report, config.Paused} {
			gauge(modeIs, truth[settings.Mode == mode], string(mode))
		}
	}
	placements := m.cluster.placements.Load()
	gauge(homesValid, truth[placements == nil || placements.record.Load().headings != nil])

	st := m.cluster.state.Load()
	timestamp(nextDue, bootWatchDue(m.cluster.settings.Load(), st, m.cluster.cronJob.Load()))
	if st == nil {
		timestamp(lastSuccess, time.Time{})
		return
	}
	timestamp(lastSuccess, st.SucceededAt)
	gauge(vmsDue, float64(st.Counts.Due.At(time.Now())))
	gauge(vmsDown, float64(st.Stranded))
	gauge(returnsPending, float64(st.Pending))
	gauge(restartsHalted, float64(st.Down))
	gauge(jobFailing, float64(st.JobFailures))
	// Zeros are sent too, so that an alert sees the first increase.
	for _, reason := range plan.Reasons() {
		gauge(vmsAway, float64(st.Counts.Away[string(reason)]), string(reason))
	}
	for namespace, count := range st.Counts.AwayIn {
		gauge(vmsAwayIn, float64(count), namespace)
	}
	for _, method := range []state.Method{state.Migrate, state.Restart} {
		for _, result := range []state.Result{state.Succeeded, state.Failed} {
			out <- prometheus.MustNewConstMetric(movesTotal, prometheus.CounterValue, float64(st.Counts.Moves[method][result]), string(method), string(result))
		}
	}
	buckets := map[float64]uint64{}
	for bound, count := range st.Counts.ToHome.Buckets {
		buckets[float64(bound)] = count
	}
	out <- prometheus.MustNewConstHistogram(toHome, st.Counts.ToHome.Count, st.Counts.ToHome.Sum, buckets)
}
