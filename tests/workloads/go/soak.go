// Many slow streams at once, in conversations of three turns, beside short-lived processes.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	soakURL            = "https://127.0.0.1:8443/v1/chat/completions"
	tokenGap           = 2 * time.Second
	soakTokens         = 45
	processesPerSecond = 5
)

type message map[string]string

func words(count int) string {
	all := make([]string, count)
	for index := range all {
		all[index] = fmt.Sprintf("%06x", rand.Intn(1<<24))
	}
	return strings.Join(all, " ")
}

func chatRequest(messages ...message) []byte {
	return must(json.Marshal(map[string]any{"model": "m", "stream": true, "messages": messages}))
}

func slowAnswer(response http.ResponseWriter, request *http.Request) {
	io.Copy(io.Discard, request.Body)
	id := rand.Uint64()
	send := func(content, finish string) {
		const event = `data: {"id":"%x","model":"m","choices":[{"index":0,"delta":{"content":"%s"},"finish_reason":%s}]}`
		fmt.Fprintf(response, event+"\n\n", id, content, finish)
	}
	response.Header().Set("Content-Type", "text/event-stream")
	for left := soakTokens; left > 0 && request.Header.Get("X-Short") == ""; left-- {
		send(words(2)+" ", "null")
		response.(http.Flusher).Flush()
		time.Sleep(tokenGap)
	}
	send("done", `"stop"`)
	io.WriteString(response, "data: [DONE]\n\n")
}

// soakServer is also an OTLP receiver that takes every connection and never answers.
func soakServer() {
	rand.Seed(1)
	receiver := must(net.Listen("tcp", "127.0.0.1:4318"))
	go func() {
		for {
			go io.Copy(io.Discard, must(receiver.Accept()))
		}
	}()
	server := http.Server{Handler: http.HandlerFunc(slowAnswer), TLSConfig: trusting()}
	go server.ServeTLS(must(net.Listen("tcp", "127.0.0.1:8443")), "", "")
	fmt.Println("ready")
	io.Copy(io.Discard, input)
}

type soakCounts struct{ open, calls, processes, errors atomic.Int64 }

func (counts *soakCounts) add(err error) {
	if err == nil {
		counts.calls.Add(1)
	} else {
		counts.errors.Add(1)
	}
}

func (counts *soakCounts) report() {
	report(map[string]any{
		"open":      counts.open.Load(),
		"calls":     counts.calls.Load(),
		"processes": counts.processes.Load(),
		"errors":    counts.errors.Load(),
	})
}

func (counts *soakCounts) ask(client *http.Client, messages []message) string {
	counts.open.Add(1)
	defer counts.open.Add(-1)
	var body []byte
	response, err := client.Post(soakURL, "application/json", bytes.NewReader(chatRequest(messages...)))
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	counts.add(err)
	return answer(string(body))["text"].(string)
}

// soak reports its counts for each line of input, and once more when its last call has ended.
func soak() {
	rand.Seed(2)
	streams, config := must(strconv.Atoi(os.Args[2])), trusting()
	var counts soakCounts
	var isStopping atomic.Bool
	converse := func(slot int) {
		time.Sleep(tokenGap * soakTokens * time.Duration(slot) / time.Duration(streams))
		for turns := 1 + slot%3; !isStopping.Load(); turns = 3 {
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
			role := fmt.Sprintf("You are helper %c. Answer in brief.", 'a'+slot%8)
			messages := []message{{"role": "system", "content": role}}
			for ; turns > 0 && !isStopping.Load(); turns-- {
				messages = append(messages, message{"role": "user", "content": words(60)})
				text := counts.ask(client, messages)
				messages = append(messages, message{"role": "assistant", "content": text})
			}
			client.CloseIdleConnections()
		}
	}
	churn := func() {
		for ticks := time.Tick(time.Second); !isStopping.Load(); <-ticks {
			body := string(chatRequest(message{"role": "user", "content": words(20)}))
			const line = `sleep 0; curl -sf -H "x-short: 1" --http1.1 -d "$0" "$1"`
			counts.add(exec.Command("sh", "-c", line, body, soakURL).Run())
			counts.processes.Add(3)
		}
	}

	waitForTest()
	go func() {
		for _, err := input.ReadString('\n'); err == nil; _, err = input.ReadString('\n') {
			counts.report()
		}
		isStopping.Store(true)
	}()
	together(streams+processesPerSecond, func(slot int) {
		if slot < streams {
			converse(slot)
		} else {
			churn()
		}
	})
	counts.report()
}
