package sandbox

type agentState struct{}

func (r *run) prepareAgent() error { return nil }
