package sandbox

type filesState struct{}

func (r *run) scanFiles() error { return nil }

func (r *run) protectFiles() error { return nil }
