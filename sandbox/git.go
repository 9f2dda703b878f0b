package sandbox

type gitState struct{}

func (r *run) prepareGit() error { return nil }
