/* The server on libevent and on libuv. Its argument names the library. */
#include "commands.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <uv.h>

static struct session session = {-1};
static char text[256];

static void on_bytes(struct bufferevent *client, void *unused) {
  text[bufferevent_read(client, text, sizeof text - 1)] = 0;
  evbuffer_add_printf(bufferevent_get_output(client), "%s", obey(&session, text));
}

static void on_end(struct bufferevent *client, short what, void *unused) { bufferevent_free(client); }

static void on_client(struct evconnlistener *listener, int fd, struct sockaddr *peer, int size, void *base) {
  struct bufferevent *client = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE);
  bufferevent_setcb(client, on_bytes, NULL, on_end, NULL);
  bufferevent_enable(client, EV_READ);
}

static void give_buffer(uv_handle_t *handle, size_t wanted, uv_buf_t *buffer) { *buffer = uv_buf_init(text, sizeof text - 1); }

static uv_buf_t reply_to(ssize_t size) {
  text[size] = 0;
  const char *reply = obey(&session, text);
  return uv_buf_init((char *)reply, strlen(reply));
}

static void on_read(uv_stream_t *client, ssize_t size, const uv_buf_t *buffer) {
  if (size < 0) uv_close((uv_handle_t *)client, (uv_close_cb)free);
  if (size > 0) uv_try_write(client, (uv_buf_t[]){reply_to(size)}, 1);
}

static void on_connection(uv_stream_t *server, int status) {
  uv_tcp_t *client = malloc(sizeof *client);
  uv_tcp_init(server->loop, client);
  CHECK(uv_accept(server, (uv_stream_t *)client) == 0 && uv_tcp_nodelay(client, 1) == 0);
  uv_read_start((uv_stream_t *)client, give_buffer, on_read);
}

static void on_sent(uv_udp_send_t *request, int status) { CHECK(status == 0), free(request); }

static void on_datagram(uv_udp_t *server, ssize_t size, const uv_buf_t *buffer, const struct sockaddr *peer, unsigned flags) {
  if (peer) uv_udp_send(malloc(sizeof(uv_udp_send_t)), server, (uv_buf_t[]){reply_to(size)}, 1, peer, on_sent);
}

int main(int argc, char **argv) {
  const struct sockaddr_in address = {AF_INET, htons(2121), {htonl(INADDR_LOOPBACK)}};
  static uv_tcp_t tcp;
  static uv_udp_t udp;
  if (!strcmp(argv[1], "libevent")) {
    struct event_base *base = event_base_new();
    CHECK(evconnlistener_new_bind(base, on_client, base, LEV_OPT_REUSEABLE, 8, (void *)&address, sizeof address));
    return event_base_dispatch(base);
  } else if (!strcmp(argv[1], "libuv")) {
    uv_tcp_init(uv_default_loop(), &tcp);
    CHECK(uv_tcp_bind(&tcp, (void *)&address, 0) == 0 && uv_listen((uv_stream_t *)&tcp, 8, on_connection) == 0);
  } else {
    uv_udp_init(uv_default_loop(), &udp);
    CHECK(uv_udp_bind(&udp, (void *)&address, 0) == 0 && uv_udp_recv_start(&udp, give_buffer, on_datagram) == 0);
  }
  return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
