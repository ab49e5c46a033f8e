package main

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	require.NoError(t, err)
	return string(text)
}

// fieldsOf returns the JSON names in a type, but not those inside a run's request, which are its flags.
func fieldsOf(of reflect.Type) (fields []string) {
	for of.Kind() == reflect.Slice || of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct || of == reflect.TypeFor[state.Request]() {
		return nil
	}
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "-" && field.IsExported() {
			fields = append(append(fields, name), fieldsOf(field.Type)...)
		}
	}
	return slices.DeleteFunc(fields, func(name string) bool { return name == "" })
}

func TestTheManualNamesEveryJSONField(t *testing.T) {
	_, manual, _ := strings.Cut(page(t, "commands.md"), "## In scripts")
	fields := fieldsOf(reflect.TypeFor[struct {
		Status   report.Status
		Plan     plan.Plan
		Ran      ran
		Waited   waited
		History  history
		Absences absences
		Checks   checks
	}]())
	require.Contains(t, fields, "makesRoomFor")
	for _, field := range fields {
		assert.Contains(t, manual, "`"+field+"`")
	}
}

func TestEveryCommandAndFlagInTheManualExists(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	typed, tried := regexp.MustCompile("(?m)(?:^ *|`|&& |\\$ )failback ([a-z][^`#&|>\n]*)"), 0
	for _, path := range append(pages, "../../README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, line := range typed.FindAllStringSubmatch(codeIn(string(text)), -1) {
			root := (&app{}).root()
			root.InitDefaultCompletionCmd()
			cmd, args, err := root.Find(strings.Fields(line[1]))
			require.NoError(t, err, "%s: %s", path, line[0])
			cmd.InitDefaultHelpFlag()
			for _, arg := range args {
				if name, isFlag := strings.CutPrefix(arg, "--"); isFlag {
					assert.NotNil(t, cmd.Flag(name), "%s: %s", path, line[0])
				}
			}
			tried++
		}
	}
	assert.Greater(t, tried, 100)
}

// codeIn returns a page's shell blocks and its quoted code.
func codeIn(page string) string {
	return strings.Join(regexp.MustCompile("(?s)```sh\n.*?```|`failback [^`\n]*`").FindAllString(page, -1), "\n")
}

func TestBothPagesRemoveItTheSameWay(t *testing.T) {
	_, rest, _ := strings.Cut(page(t, "install.md"), "## Remove")
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(rest)[1]
	assert.Contains(t, page(t, "first-week.md"), strings.NewReplacer("NAMESPACE", "platform", "OVERLAY", "failback").Replace(steps))
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	for _, path := range append(pages, "../../README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(text), -1) {
			target, err := os.ReadFile(filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path))))
			require.NoError(t, err, path)
			heading := "(?im)^#+ " + strings.ReplaceAll(link[2], "-", `\W+`) + `\W*$`
			assert.True(t, link[2] == "" || regexp.MustCompile(heading).Match(target), "%s: %s", path, link[0])
		}
	}
}

func TestTheDocumentedDefaultsAreTheRealOnes(t *testing.T) {
	table, _, _ := strings.Cut(page(t, "settings.md"), "\n## ")
	quoted, cm := regexp.MustCompile("`([^`]+)`"), fixture.Config()
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?) \\| (.*?) \\|").FindAllStringSubmatch(table, -1) {
		values := quoted.FindAllStringSubmatch(row[2], -1)
		for i, key := range quoted.FindAllStringSubmatch(row[1], -1) {
			if cm.Data[key[1]] = ""; i < len(values) {
				cm.Data[key[1]] = values[i][1]
			}
		}
	}
	assert.Len(t, cm.Data, 27)
	documented, err := config.Parse(cm)
	require.NoError(t, err)
	want := config.Defaults()
	assert.Equal(t, want.NextTick(fixture.Noon), documented.NextTick(fixture.Noon))
	documented.Schedule, documented.MoveTimeoutSet = want.Schedule, false
	assert.Equal(t, want, documented)
}
