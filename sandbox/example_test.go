package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"paddock/policy"
	"paddock/sandbox"
)

func Example() {
	// A home and a project of the example's own. A real program has the user's.
	scratch, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	home, project := filepath.Join(scratch, "home"), filepath.Join(scratch, "project")
	os.Clearenv()
	os.Setenv("PATH", "/usr/bin:/bin")
	os.Setenv("HOME", home)
	os.Setenv("TMPDIR", scratch)
	for _, folder := range []string{home, project} {
		if err := os.Mkdir(folder, 0o700); err != nil {
			log.Fatal(err)
		}
	}

	plan, err := policy.Resolve(policy.Settings{
		Dir:     project,
		Command: []string{"sh", "-c", "echo hello | tee notes; rm notes"},
		Deny:    []policy.Rule{{Text: "rm *"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	result, err := sandbox.Run(context.Background(), plan, sandbox.Options{Stdout: os.Stdout})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("status:", result.Status)
	fmt.Println("changed:", result.Changes)
	fmt.Println("refused:", result.Refusals[0].Argv)
	// Output:
	// hello
	// status: 126
	// changed: [{notes added}]
	// refused: [rm notes]
}
