package main

import (
	"errors"

	"paddock/policy"
)

func init() { subcommands["use"] = useCommand }

// useCommand is "paddock use" outside a run. Inside, the supervisor serves it.
func useCommand([]string) error {
	return &policy.Refusal{
		Err:  errors.New("paddock use works only inside a run"),
		Hint: "start one for it with: paddock run paddock use NAME... -- COMMAND",
	}
}
