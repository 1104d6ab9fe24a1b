package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
)

// browser is one visitor's cookies and headers. It follows redirects.
type browser struct {
	client *http.Client
	// header is sent with every request.
	header http.Header
}

func newBrowser() *browser {
	jar, _ := cookiejar.New(nil) // never fails
	return &browser{
		client: &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}},
		header: http.Header{"User-Agent": {"Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}},
	}
}

// page is a response, and the address that it came from in the end.
type page struct {
	url    *url.URL
	header http.Header
	body   string
}

func (b *browser) get(ctx context.Context, address string) (page, error) {
	return b.send(ctx, http.MethodGet, address, "", nil)
}

func (b *browser) post(ctx context.Context, address string, form url.Values) (page, error) {
	return b.send(ctx, http.MethodPost, address, "application/x-www-form-urlencoded", []byte(form.Encode()))
}

func (b *browser) postJSON(ctx context.Context, address, body string) (page, error) {
	return b.send(ctx, http.MethodPost, address, "application/json", []byte(body))
}

// send returns the page, and an error too if its status is 400 or above.
func (b *browser) send(ctx context.Context, method, address, contentType string, body []byte) (page, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return page{}, err
	}
	maps.Copy(request.Header, b.header)
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := b.client.Do(request)
	if err != nil {
		return page{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	p := page{url: response.Request.URL, header: response.Header, body: string(text)}
	if err == nil && response.StatusCode >= http.StatusBadRequest {
		err = fmt.Errorf("HTTP %d: %s", response.StatusCode, p.words())
	}
	return p, err
}

// find returns the first group of a pattern, as text.
func (p page) find(pattern string) (string, error) {
	match := regexp.MustCompile(pattern).FindStringSubmatch(p.body)
	if match == nil {
		return "", fmt.Errorf("%s has nothing like %s: %s", p.url.RequestURI(), pattern, p.words())
	}
	return html.UnescapeString(match[1]), nil
}

// decode reads a page of JSON.
func decode[T any](p page) (value T, err error) {
	if json.Unmarshal([]byte(p.body), &value) != nil {
		err = fmt.Errorf("%s is not the JSON that was expected: %s", p.url.Path, p.words())
	}
	return value, err
}

func (p page) words() string { return words(p.body) }

var markup = regexp.MustCompile(`(?is)<(script|style)\b.*?</(script|style)>|<[^>]*>`)

// words returns the start of what a person would read in some HTML.
func words(body string) string {
	text := html.UnescapeString(markup.ReplaceAllString(body, " "))
	return fmt.Sprintf("%.160s", strings.Join(strings.Fields(text), " "))
}

// fields makes a form of names and values in turn.
func fields(pairs ...string) url.Values {
	form := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return form
}
