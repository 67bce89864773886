package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// environmentFrom returns pcsm's variables as they are with an env file.
func environmentFrom(t *testing.T, content string) (map[string]string, error) {
	t.Helper()
	file, app := filepath.Join(t.TempDir(), "pcsm.env"), (&program{}).app()
	require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
	var names []string
	for _, flag := range allFlags(app) {
		names = append(names, flag.GetEnvVars()...)
	}
	for _, name := range names {
		t.Setenv(name, os.Getenv(name))
	}
	_, err := prepareEnvironment(app, []string{"--env-file=" + file})
	values := map[string]string{}
	for _, name := range names {
		if value, set := os.LookupEnv(name); set {
			values[name] = value
		}
	}
	return values, err
}

func TestAnEnvFileIsReadHoweverItWasSaved(t *testing.T) {
	const clean = "# the standby\nPCSM_SOURCE_URI='mongodb://u:p$x#y;z@127.0.0.1:1/?a=b'\nexport PCSM_RUN_FOR = 1d \nPCSM_MAX_RATE=\"10k\"\n\n" +
		"PCSM_LOG_JSON=yes\nPCSM_SHARD_KEY=db.c={\"a\":1}\nPCSM_ZONE=\nPCSM_GROUP_NAME=orders"
	windows := strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for name, content := range map[string]string{"clean": clean, "CRLF": windows, "CR": strings.ReplaceAll(clean, "\n", "\r"), "BOM": "\ufeff" + windows, "UTF-16": wide} {
		t.Run(name, func(t *testing.T) {
			values, err := environmentFrom(t, content)
			require.NoError(t, err)
			assert.Equal(t, map[string]string{
				"PCSM_SOURCE_URI": "mongodb://u:p$x#y;z@127.0.0.1:1/?a=b", "PCSM_RUN_FOR": "24h0m0s", "PCSM_MAX_RATE": "10000",
				"PCSM_LOG_JSON": "true", "PCSM_SHARD_KEY": `db.c={"a":1}`, "PCSM_GROUP_NAME": "orders",
			}, values)
		})
	}
}

func TestTheEnvironmentWinsOverTheFile(t *testing.T) {
	t.Setenv("PCSM_GROUP_NAME", "mine\r")
	t.Setenv("PCSM_TARGET_URI", `"mongodb://127.0.0.1:1"`)
	values, err := environmentFrom(t, "PCSM_GROUP_NAME=theirs\nPCSM_TARGET_FILE=/etc/pcsm/target\n")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"PCSM_GROUP_NAME": "mine", "PCSM_TARGET_URI": "mongodb://127.0.0.1:1"}, values)
}

func TestSlipsInAnEnvFileAreNamedAndNotQuoted(t *testing.T) {
	for content, cause := range map[string]string{
		"PCSM_INCLUDE_NAMESPACE=shop":                    "Did you mean PCSM_INCLUDE_NAMESPACES?",
		"PCSM_LEASE_TTL=hunter2":                         "PCSM_LEASE_TTL takes a duration",
		"PCSM_SOURCE_URI: mongodb://u:hunter2@host/?a=b": "NAME=value",
		"mongodb://u:hunter2@host":                       "NAME=value",
	} {
		_, err := environmentFrom(t, content)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
