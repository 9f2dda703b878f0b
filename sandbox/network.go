package sandbox

type networkState struct{}

func (r *run) startNetwork() error { return nil }
