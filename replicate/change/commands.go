package change

// Commands estimates how many commands some events take to write: one for each collection and kind of write.
type Commands map[command]struct{}

type command struct {
	collection UUID
	kind       Kind
}

// Add returns the count with the event.
func (c Commands) Add(event *Event) int {
	kind := event.Kind
	if kind == Replace {
		kind = Update
	}
	c[command{event.UUID, kind}] = struct{}{}
	return len(c)
}
