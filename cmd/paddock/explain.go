package main

import (
	"os"

	"paddock/policy"
	"paddock/sandbox"
)

func explainCommand(args []string) error {
	var settings policy.Settings
	flags := runFlags("explain", &settings)
	question, err := sandbox.ParseQuestion(flags, args, func(name string) bool {
		_, err := os.Lstat(name)
		return err == nil
	})
	if err != nil {
		return badFlag(flags, err, "usage: paddock explain [--json] [FLAGS] [PATH... | -- COMMAND...]")
	}
	settings.Command = question.Command
	plan, err := policy.Resolve(settings)
	if err != nil {
		return err
	}
	here, err := os.Getwd()
	if err != nil {
		return err
	}
	for i, path := range question.Paths {
		question.Paths[i] = plan.Dirs.Abs(here, path)
	}
	return sandbox.Explain(os.Stdout, plan, question)
}
