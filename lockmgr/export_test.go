package lockmgr

// Rows is how many rows the manager remembers.
func (m *Manager) Rows() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(len(m.rows), len(m.byKey))
}
