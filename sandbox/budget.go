package sandbox

func (r *run) applyBudget() error { return nil }
