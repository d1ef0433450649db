/* A message broker's command decoder, with planted bugs. */
#include "support.h"

struct session { int id, sent; char *will; };
struct packet { uint8_t *body; size_t len; };

static struct session *current, *by_id[4];
static char *retained;
static const char *reasons[6] = {"ok", "version", "id", "busy", "login", "denied"};
static long total;

API void session_open(const char *arg)
{
    current = mem_get(sizeof *current);
    *current = (struct session){atoi(arg) & 3, 0, NULL};
    by_id[current->id] = current;
}

API void session_kick(const char *arg)
{
    mem_put(by_id[atoi(arg) & 3]); /* current may still point here */
    by_id[atoi(arg) & 3] = NULL;
}

API void session_count(void)
{
    if (current)
        current->sent++;
}

API void session_describe(void)
{
    if (current)
        total += current->id;
}

API void retain_clear(void)
{
    mem_put(retained); /* not reset */
}

API void retain_replay(void)
{
    if (retained)
        total += strlen(retained);
}

API void will_deliver(struct session *s)
{
    total += s->will[0];
    mem_put(s->will);
}

API void session_close(struct session *s)
{
    mem_put(s->will);
    s->will = NULL;
}

API struct packet packet_from(const char *arg)
{
    struct packet p = {mem_get(strlen(arg)), strlen(arg)};
    put_bytes(p.body, arg, p.len);
    return p;
}

API void decode_ack(struct packet p)
{
    total += load_be16(p.body + p.len / 2 * 2); /* always one pair too far */
}

API void decode_subscribe(struct packet p)
{
    if (p.len > 1 && p.body[0] - '0' >= 0)
        total += load_be16(p.body + (p.body[0] - '0'));
}

API void topic_store(const char *name)
{
    char *slot = mem_get(16);
    put_bytes(slot, name, strlen(name));
    total += slot[0];
    mem_put(slot);
}

API void payload_frame(const char *body)
{
    size_t n = strlen(body);
    char *frame = mem_get(n + 2);
    put_bytes(frame + 4, body, n);
    total += frame[4];
    mem_put(frame);
}

API void on_publish(const char *arg) { topic_store(arg); total++; }
API void on_alias(const char *arg) { topic_store(arg + (*arg == '=')); total++; }
API void on_bridge(const char *arg) { on_publish(arg); total++; }

API void client_name(const char *arg)
{
    char name[24];
    strcpy(name, arg);
    total += puts(name);
}

API void peer_label(const char *arg)
{
    char label[32];
    sprintf(label, "peer:%s", arg);
    total += puts(label);
}

API void unescape_password(const char *arg)
{
    char plain[16];
    size_t n = 0;
    for (; *arg; arg++)
        plain[n++] = *arg == '+' ? ' ' : *arg;
    total += fwrite(plain, 1, 1, stdout);
}

API const char *reason_text(int code)
{
    return reasons[code];
}

API void apply_option(char *arg)
{
    if (!strncmp(arg, "keepalive", 9)) {
        char *value = strchr(arg, '=');
        total += value[0];
        return;
    }
    for (char *p = arg; *p; p++)
        total += *p == ',';
    if (!strncmp(arg, "will", 4)) {
        total += current->will != NULL; /* no session yet */
    }
}

API void check_header(int qos, int flags)
{
    assert(qos >= 0 && qos <= 2);
    total += qos;
    assert((flags & 0xf0) == 0);
    total += flags;
}

API void on_header(char *arg) { int qos = strtol(arg, &arg, 10); check_header(qos, atoi(arg)); total++; }
API void on_resend(char *arg) { check_header(atoi(arg), 8); total++; }

API void route_version(int version)
{
    if (version != 4 && version != 5)
        die("no decoder for version %d", version);
    total++;
}

API void window_release(int n)
{
    if (n > 0)
        die("window underflow by %d", n);
    total++;
}

API void auth_begin(const char *arg)
{
    char *user = str_clone(arg);
    if (!strchr(user, ':'))
        return;
    mem_put(user);
}

API void filter_add(const char *arg)
{
    char *filter = str_clone(arg);
    if (strstr(filter, "##"))
        return;
    mem_put(filter);
}

API void skip_properties(const char *p)
{
    for (volatile size_t at = 0; p[at];)
        at += p[at] != '0';
}

API void queue_reserve(const char *arg)
{
    char *volatile queue = mem_get(strtoull(arg, NULL, 10));
    mem_put(queue);
}

API void scrub_stack(void)
{
    volatile char pad[4096];
    for (size_t i = 0; i < sizeof pad; i++)
        pad[i] = 0;
}

static void dispatch(const char *verb, char *arg)
{
#define IS(word) (!strcmp(verb, word))
    if (IS("OPEN")) session_open(arg);
    else if (IS("KICK")) session_kick(arg);
    else if (IS("PING")) session_count();
    else if (IS("WHO")) session_describe();
    else if (IS("RETAIN")) retained = str_clone(arg);
    else if (IS("CLEAR")) retain_clear();
    else if (IS("REPLAY")) retain_replay();
    else if (IS("WILL")) current->will = str_clone(arg);
    else if (IS("DROP")) { will_deliver(current); session_close(current); }
    else if (IS("ACK")) { struct packet p = packet_from(arg); decode_ack(p); mem_put(p.body); }
    else if (IS("SUB")) { struct packet p = packet_from(arg); decode_subscribe(p); mem_put(p.body); }
    else if (IS("PUB")) on_publish(arg);
    else if (IS("ALIAS")) on_alias(arg);
    else if (IS("BRIDGE")) on_bridge(arg);
    else if (IS("BODY")) payload_frame(arg);
    else if (IS("NAME")) client_name(arg);
    else if (IS("PEER")) peer_label(arg);
    else if (IS("PASS")) unescape_password(arg);
    else if (IS("REASON")) total += reason_text(atoi(arg)) != NULL;
    else if (IS("OPT")) apply_option(arg);
    else if (IS("HDR")) on_header(arg);
    else if (IS("RESEND")) on_resend(arg);
    else if (IS("VER")) route_version(atoi(arg));
    else if (IS("REL")) window_release(atoi(arg));
    else if (IS("AUTH")) auth_begin(arg);
    else if (IS("FILTER")) filter_add(arg);
    else if (IS("PROPS")) skip_properties(arg);
    else if (IS("QUEUE")) queue_reserve(arg);
    scrub_stack();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    each_line(data, size, dispatch);
    return 0;
}
