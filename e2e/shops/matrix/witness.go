package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// witnesses is what tells of a sale, apart from the shop's database. Both may be left out.
type witnesses struct {
	// mailbox is the file that the shop's mail is appended to.
	mailbox string
	// proxies has the addresses of their admin listeners.
	proxies []string
}

// mark is how far the witnesses had come at some time.
type mark struct {
	mailBytes int64
	late      int
}

var (
	recipient    = regexp.MustCompile(`(?im)^To:.*?([\w.]+@example\.com)`)
	lateRefusals = regexp.MustCompile(`(?m)^stockgate_late_refusals_total\b.* (\d+)$`)
)

func (w witnesses) mark(ctx context.Context) (m mark, err error) {
	if w.mailbox != "" {
		info, err := os.Stat(w.mailbox)
		if err != nil {
			return m, err
		}
		m.mailBytes = info.Size()
	}
	for _, address := range w.proxies {
		metrics, err := newBrowser().get(ctx, "http://"+address+"/metrics")
		if err != nil {
			return m, fmt.Errorf("the proxy's metrics: %w", err)
		}
		for _, match := range lateRefusals.FindAllStringSubmatch(metrics.body, -1) {
			count, _ := strconv.Atoi(match[1]) // the pattern allows only digits
			m.late += count
		}
	}
	return m, nil
}

// since returns who has been sent mail since a mark, and how many refusals were late.
func (w witnesses) since(ctx context.Context, before mark) (mailed map[string]bool, late int, err error) {
	now, err := w.mark(ctx)
	mailed, late = map[string]bool{}, now.late-before.late
	if err != nil || w.mailbox == "" {
		return mailed, late, err
	}
	file, err := os.Open(w.mailbox)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	mail, err := io.ReadAll(io.NewSectionReader(file, before.mailBytes, now.mailBytes-before.mailBytes))
	for _, match := range recipient.FindAllSubmatch(mail, -1) {
		mailed[strings.ToLower(string(match[1]))] = true
	}
	return mailed, late, err
}
