package main

import (
	"errors"

	"paddock/policy"
)

// useCommand is "paddock use" outside a run. Inside, the supervisor serves it.
func useCommand(args []string) error {
	if len(args) > 0 && (args[0] == "--help" || args[0] == "-h") {
		return helpWanted{newFlags("use")}
	}
	return &policy.Refusal{
		Err:  errors.New("paddock use works only inside a run"),
		Hint: "start one for it with: paddock run paddock use NAME... -- COMMAND",
	}
}
