package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
)

// gateway serves the model server's answers, and downloads, over HTTP/2 and TLS on port 9443. On
// port 3128 it is a forward proxy.
func gateway() {
	models := httputil.NewSingleHostReverseProxy(must(url.Parse("http://127.0.0.1:8080")))
	models.FlushInterval = -1
	serve := func(to http.ResponseWriter, request *http.Request) {
		switch {
		case request.Method == "CONNECT":
			tunnel(to, request)
		case request.URL.Path == "/download":
			download(to, request.URL.Query())
		default:
			_, port, _ := net.SplitHostPort(request.RemoteAddr)
			request.Header.Set("X-Ports", port+"-9443")
			models.ServeHTTP(to, request)
		}
	}
	server := &http.Server{Handler: http.HandlerFunc(serve), TLSConfig: trusting()}
	go server.ServeTLS(must(net.Listen("tcp", "127.0.0.1:9443")), "", "")
	go http.Serve(must(net.Listen("tcp", "127.0.0.1:3128")), server.Handler)
	fmt.Println("ready")
	input.ReadString('\n')
}

func tunnel(to http.ResponseWriter, request *http.Request) {
	origin, err := net.Dial("tcp", request.Host)
	if err != nil {
		to.WriteHeader(http.StatusBadGateway)
		return
	}
	client, _, _ := to.(http.Hijacker).Hijack()
	defer client.Close()
	must(client.Write([]byte("HTTP/1.1 200 Connection established\r\n\r\n")))
	go io.Copy(origin, client)
	io.Copy(client, origin)
}

func download(to http.ResponseWriter, query url.Values) {
	left := must(strconv.Atoi(query.Get("bytes")))
	to.Header().Set("Content-Type", "application/octet-stream")
	if !query.Has("chunked") {
		to.Header().Set("Content-Length", query.Get("bytes"))
	}
	for block := make([]byte, 1<<20); left > 0; left -= len(block) {
		if left < len(block) {
			block = block[:left]
		}
		must(to.Write(block))
	}
}
