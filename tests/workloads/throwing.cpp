// A C++ client whose BIO callback throws through SSL_read. It is a program, and also a plug-in.

#include <openssl/ssl.h>

#include <cstdio>
#include <stdexcept>
#include <string>

static bool is_throwing;

static long on_transfer(BIO *, int, const char *, size_t, int, long, int result, size_t *) {
  if (is_throwing) throw std::runtime_error("from the callback");
  return result;
}

extern "C" int main() {
  SSL *ssl = SSL_new(SSL_CTX_new(TLS_client_method()));
  BIO *bio = BIO_new_connect("127.0.0.1:8443");
  BIO_set_callback_ex(bio, on_transfer);
  SSL_set_bio(ssl, bio, bio);
  if (SSL_connect(ssl) != 1) return 1;

  const std::string request = "GET /page HTTP/1.1\r\nHost: model\r\n\r\n";
  char response[4096];
  SSL_write(ssl, request.data(), request.size());
  if (SSL_read(ssl, response, sizeof response) <= 0) return 1;
  is_throwing = true;
  try {
    SSL_read(ssl, response, sizeof response);
  } catch (const std::runtime_error &error) {
    std::printf("caught %s\n", error.what());
  }
  return std::fflush(stdout);
}
