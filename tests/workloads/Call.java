// Two calls through the JVM's own TLS, on one connection, with a pause between them.

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

class Call {
  public static void main(String[] arguments) throws Exception {
    var client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    var request =
        HttpRequest.newBuilder(URI.create("https://localhost:8443/v1/chat/completions"))
            .header("X-Script", "{\"think_ms\": 1200}")
            .POST(HttpRequest.BodyPublishers.ofString("{\"model\": \"m\", \"messages\": []}"))
            .build();
    client.send(request, HttpResponse.BodyHandlers.discarding());
    Thread.sleep(1200);
    System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
  }
}
