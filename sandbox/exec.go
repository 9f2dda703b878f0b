package sandbox

func (r *run) gateExecs() error { return nil }
