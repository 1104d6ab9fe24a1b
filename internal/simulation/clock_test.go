package simulation

import (
	"math/rand/v2"
	"time"
)

// Virtual time is cut into frames, and each step of each actor wakes at a nanosecond of the frame that is its own.
// So no two steps fall on one instant, nor do the timers that they set, and Go's scheduler has nothing to choose.
const (
	frame         = 100 * time.Microsecond
	slotsPerActor = 1000
)

// The actors. Requests are numbered from firstRequest on.
const (
	operator     = 0
	firstStore   = 1
	firstRequest = 10
)

// sleepToSlot sleeps for at least d, and less than a frame more.
func sleepToSlot(d time.Duration, actor, step int) {
	slot := time.Duration(actor*slotsPerActor + step%slotsPerActor)
	past := time.Duration(time.Now().Add(d).UnixNano()) % frame
	time.Sleep(d + (slot-past+frame)%frame)
}

// clock is one actor's source of delays.
type clock struct {
	actor, steps int
	random       *rand.Rand
	// slept is the time that it has let pass. The rest of a statement's time is a wait.
	slept time.Duration
}

func newClock(seed uint64, actor int) *clock {
	return &clock{actor: actor, random: rand.New(rand.NewPCG(seed, uint64(actor)))}
}

func (c *clock) sleep(d time.Duration) {
	began := time.Now()
	c.steps++
	sleepToSlot(d, c.actor, c.steps)
	c.slept += time.Since(began)
}

// hop is a packet's way over the network. Now and then it is slow enough for whole requests to overtake it.
func (c *clock) hop() {
	longest := 400 * time.Microsecond
	if oneIn(c.random, 16) {
		longest = 8 * time.Millisecond
	}
	c.sleep(upTo(c.random, longest))
}

func oneIn(random *rand.Rand, n int) bool { return random.IntN(n) == 0 }

func upTo(random *rand.Rand, longest time.Duration) time.Duration {
	return time.Duration(1 + random.Int64N(int64(longest)))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
