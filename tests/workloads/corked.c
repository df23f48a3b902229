// A GnuTLS client that queues its request in two parts, and then sends both.

#include <arpa/inet.h>
#include <gnutls/gnutls.h>
#include <string.h>

int main(void) {
  struct sockaddr_in server = {AF_INET, htons(8443), {htonl(INADDR_LOOPBACK)}};
  int channel = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(channel, (struct sockaddr *)&server, sizeof server) != 0) return 1;

  gnutls_session_t session;
  gnutls_certificate_credentials_t credentials;
  gnutls_init(&session, GNUTLS_CLIENT);
  gnutls_certificate_allocate_credentials(&credentials);
  gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials);
  gnutls_set_default_priority(session);
  gnutls_transport_set_int(session, channel);
  if (gnutls_handshake(session) != 0) return 1;

  const char *parts[] = {"GET /corked HTTP/1.1\r\n", "Host: model\r\n\r\n"};
  gnutls_record_cork(session);
  for (int index = 0; index < 2; index++) gnutls_record_send(session, parts[index], strlen(parts[index]));
  gnutls_record_uncork(session, GNUTLS_RECORD_WAIT);
  char response[4096];
  ssize_t count;
  while ((count = gnutls_record_recv(session, response, sizeof response)) == GNUTLS_E_AGAIN) continue;
  return count <= 0;
}
