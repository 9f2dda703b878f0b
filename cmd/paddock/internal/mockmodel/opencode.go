package mockmodel

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// KeyVariable holds the key that [Server.OpencodeConfig] refers to.
const KeyVariable = "MOCK_API_KEY"

// Need returns the path of an agent on PATH. Without it the test is skipped,
// or fails in CI.
func Need(t testing.TB, agent string) string {
	t.Helper()
	path, err := exec.LookPath(agent)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

// OpencodeEnv returns a PATH that has opencode, and the variables that keep it
// from calling any other server. Paddock's own options must add
// "--env npm_config_offline=true".
func OpencodeEnv(t testing.TB) []string {
	t.Helper()
	Need(t, "opencode")
	return []string{
		"PATH=" + os.Getenv("PATH"), "OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1",
		"OPENCODE_DISABLE_LSP_DOWNLOAD=1", "npm_config_offline=true",
	}
}

// OpencodeConfig returns an opencode.json that uses s. More holds further
// members, each followed by a comma.
func (s *Server) OpencodeConfig(more string) string {
	return fmt.Sprintf(`{"$schema": "https://opencode.ai/config.json", %s
  "model": "mock/m", "small_model": "mock/m", "enabled_providers": ["mock"],
  "provider": {"mock": {"npm": "@ai-sdk/openai-compatible",
    "options": {"baseURL": "%s/v1", "apiKey": "{env:%s}"},
    "models": {"m": {"tool_call": true, "limit": {"context": 200000, "output": 4096}}}}}}
`, more, s.URL, KeyVariable)
}
