package sandbox

type landlockState struct{}

func (r *run) mediate() error { return nil }
