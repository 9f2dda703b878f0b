package main

import (
	"fmt"

	"paddock/policy"
)

func applyCommand(args []string) error {
	run, err := chooseRun(newFlags("apply"), args, 1)
	if err != nil {
		return err
	}
	if !run.Throwaway {
		return &policy.Refusal{Err: fmt.Errorf("run %s was not a throwaway run: its changes are already here", run.ID), Hint: "name another of: paddock runs"}
	}
	edit, err := run.Apply()
	if err != nil {
		return err
	}
	if len(edit.Blocked) > 0 {
		return &policy.Refusal{
			Err:  run.stopped("applied", edit.Blocked),
			Hint: "to take what fits and merge the rest by hand: " + run.commandFor("diff", run.ID) + " | git apply --reject",
		}
	}
	for _, line := range run.Behind() {
		say(line)
	}
	if len(edit.Actions) == 0 {
		say("nothing to apply of " + run.ID)
		return nil
	}
	run.printActions(edit)
	return run.carryOut(edit, false, "applied")
}
