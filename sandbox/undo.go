package sandbox

type undoState struct{}

func (r *run) takeCheckpoint() error { return nil }
