package sandbox

func (r *run) copyFolders() error { return nil }
