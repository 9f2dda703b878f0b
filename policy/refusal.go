package policy

// Refusal is an error that comes with a way on.
type Refusal struct {
	// Err says what was refused, and why.
	Err error
	// Hint gives the command or flag that allows it. It may have several lines.
	Hint string
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }
