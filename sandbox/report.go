package sandbox

func (r *run) writeReport(error) error { return nil }
