package e2e

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/process"
)

func dashboardQueries(s *site) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	s.must(json.Unmarshal([]byte(s.read("kustomize/components/monitoring/dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$__range", "1h", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	return queries
}

// startPrometheus scrapes both replicas of the webhook, and returns a function that counts the series of a query's answer.
func (s *site) startPrometheus() func(query string) (int, error) {
	programs, err := lab.Prometheus(s.ctx, os.Stderr)
	s.must(err)
	var targets []string
	for _, replica := range s.Sim.Containers("webhook") {
		targets = append(targets, strconv.Quote(replica.Address(intstr.FromString("metrics"))))
	}
	dir, address := s.t.TempDir(), process.FreeAddress()
	settings := "{global: {scrape_interval: 1s}, scrape_configs: [{job_name: failback, static_configs: [{targets: [" + strings.Join(targets, ",") + "]}]}]}"
	s.must(os.WriteFile(filepath.Join(dir, "prometheus.yaml"), []byte(settings), 0o600))
	server, err := process.Start(filepath.Join(dir, "log"), nil, filepath.Join(programs, "prometheus"),
		"--config.file="+filepath.Join(dir, "prometheus.yaml"), "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address)
	s.must(err)
	s.t.Cleanup(server.Kill)
	return func(query string) (int, error) {
		response, err := http.PostForm("http://"+address+"/api/v1/query", url.Values{"query": {query}})
		if err != nil {
			return 0, err
		}
		var answer struct {
			Error string
			Data  struct {
				Result []struct{ Value [2]json.RawMessage }
			}
		}
		if err := errors.Join(json.NewDecoder(response.Body).Decode(&answer), response.Body.Close()); err != nil || answer.Error != "" {
			return 0, errors.Join(err, errors.New(answer.Error))
		}
		return len(slices.DeleteFunc(answer.Data.Result, func(series struct{ Value [2]json.RawMessage }) bool { return string(series.Value[1]) == `"NaN"` })), nil
	}
}

func TestEveryQueryOfTheDashboardHasAnAnswer(t *testing.T) {
	s := newSite(t)
	count := s.startPrometheus()
	untilAnswered := func(query string) {
		s.must(lab.Until(s.ctx, query+" has an answer", func() (bool, error) {
			series, err := count(query)
			return series > 0, err
		}))
	}
	untilAnswered("count(failback_moves_total) == 8") // An increase needs a sample from before, of both replicas.
	s.away(fixture.VM("db"), fixture.VM("cam").Bridged())
	s.reboot("a")
	s.serveAll()
	queries := dashboardQueries(s)
	require.Greater(t, len(queries), 10)
	for _, query := range append(queries, `failback_vms_away_by_namespace{vm_namespace="apps"} == 1`) {
		untilAnswered(query)
	}
}
