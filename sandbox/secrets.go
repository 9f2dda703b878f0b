package sandbox

type secretsState struct{}

func (r *run) openSecrets() error { return nil }
