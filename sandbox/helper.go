package sandbox

func (r *run) serveHelpers() error { return nil }
