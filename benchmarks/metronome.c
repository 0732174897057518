/* An OpenAI-style streaming server with a known pace, as ground truth for a load client.
 *
 *   metronome PORT TTFT_MS ITL_MS [EVENTS_A_WRITE]
 *
 * Sends max_tokens one-token events per request, on loopback only. GET /truth answers with what
 * it really did (its own lateness included) since the last GET /truth. A request's arrival is the
 * kernel's stamp, so time spent in this server's queue is not blamed on the client. Replies of under
 * MIN_TOKENS are a client's probes, and are left out of the truth.
 *
 * One core cannot make enough writes to outrun every client. So with EVENTS_A_WRITE, the events after
 * the first go that many at a time, each still in a chunk of its own.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FD = 16384, MAX_SAMPLES = 1 << 20, MIN_TOKENS = 5, MAX_BURST = 64 };

typedef struct {
    char *in;
    size_t len, cap;
    int chat, wanted, sent, prompt_tokens, streaming, generation;
    double arrived, first;
} Conn;
typedef struct { double due; int fd, generation; } Timer;

static Conn conns[MAX_FD];
static Timer heap[4 * MAX_FD];
static int burst_events = 1, timers, active, peak, done;
static long tokens;
static double ttft, itl, began, ended, ttfts[MAX_SAMPLES], tpots[MAX_SAMPLES];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static void push(Timer t) {
    int i = timers++;
    for (; i && heap[(i - 1) / 2].due > t.due; i = (i - 1) / 2) heap[i] = heap[(i - 1) / 2];
    heap[i] = t;
}

static Timer pop(void) {
    Timer top = heap[0], last = heap[--timers];
    int i = 0;
    for (int c; (c = 2 * i + 1) < timers; i = c) {
        if (c + 1 < timers && heap[c + 1].due < heap[c].due) c++;
        if (heap[c].due >= last.due) break;
        heap[i] = heap[c];
    }
    heap[i] = last;
    return top;
}

static void drop(int fd) {
    Conn *c = &conns[fd];
    active -= c->streaming;
    c->streaming = 0, c->len = 0, c->generation++;
    close(fd);
}

static void reply(int fd, const char *status, const char *body) {
    dprintf(fd, "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
            status, strlen(body), body);
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static void tell_truth(int fd) {
    char body[512];
    qsort(ttfts, done, sizeof(double), ascending);
    qsort(tpots, done, sizeof(double), ascending);
    snprintf(body, sizeof body,
             "{\"requests\":%d,\"tokens\":%ld,\"peak_concurrency\":%d,\"busy_s\":%.4f,"
             "\"ttft_p50_ms\":%.3f,\"ttft_p99_ms\":%.3f,\"tpot_p50_ms\":%.4f}",
             done, tokens, peak, ended - began, 1e3 * ttfts[done / 2],
             1e3 * ttfts[(int)(done * .99)], 1e3 * tpots[done / 2]);
    reply(fd, "200 OK", body);
    done = peak = tokens = 0, began = ended = 0;
}

static int number_after(const char *body, const char *key) {
    const char *at = strstr(body, key);
    return at ? atoi(at + strlen(key) + strspn(at + strlen(key), ": ")) : 0;
}

static void serve(int fd, char *body, size_t size) {
    Conn *c = &conns[fd];
    if (!strncmp(c->in, "GET /truth", 10)) return tell_truth(fd);
    if (!strncmp(c->in, "GET /health", 11)) return reply(fd, "200 OK", "{}");
    if (!strncmp(c->in, "GET /v1/models", 14))
        return reply(fd, "200 OK", "{\"object\":\"list\",\"data\":[{\"id\":"
                     "\"HuggingFaceTB/SmolLM2-135M-Instruct\",\"object\":\"model\"}]}");
    c->chat = !strncmp(c->in, "POST /v1/chat/completions", 25);
    if (!c->chat && strncmp(c->in, "POST /v1/completions", 20)) return reply(fd, "404 Not Found", "{}");
    const char *stream = strstr(body, "\"stream\"");
    if (!stream || stream[8 + strspn(stream + 8, ": ")] != 't')
        return reply(fd, "400 Bad Request", "{\"error\":{\"message\":\"this server only streams\"}}");
    c->wanted = number_after(body, "\"max_completion_tokens\"") ?: number_after(body, "\"max_tokens\"") ?: 16;
    c->prompt_tokens = size / 5, c->sent = 0, c->streaming = 1;
    if (!began && c->wanted >= MIN_TOKENS) began = c->arrived;
    if (++active > peak) peak = active;
    dprintf(fd, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
    push((Timer){c->arrived + ttft, fd, c->generation});
}

static double age(struct cmsghdr *stamp) {
    struct timespec then, wall;
    if (!stamp) return 0;
    memcpy(&then, CMSG_DATA(stamp), sizeof then);
    clock_gettime(CLOCK_REALTIME, &wall);
    return wall.tv_sec - then.tv_sec + (wall.tv_nsec - then.tv_nsec) * 1e-9;
}

static void receive(int fd) {
    Conn *c = &conns[fd];
    if (c->cap - c->len < 65537) c->in = realloc(c->in, c->cap = 2 * c->cap + 65537);
    char control[CMSG_SPACE(sizeof(struct timespec))];
    struct msghdr message = {.msg_iov = &(struct iovec){c->in + c->len, 65536}, .msg_iovlen = 1,
                             .msg_control = control, .msg_controllen = sizeof control};
    ssize_t n = recvmsg(fd, &message, MSG_DONTWAIT);
    if (n <= 0) return n && errno == EAGAIN ? (void)0 : drop(fd);
    c->arrived = now() - age(CMSG_FIRSTHDR(&message));
    c->in[c->len += n] = 0;
    char *body = strstr(c->in, "\r\n\r\n"), *length = strcasestr(c->in, "content-length:");
    if (!body) return;
    size_t size = length && length < body ? atol(length + 15) : 0;
    if (c->len < body + 4 - c->in + size) return;
    serve(fd, body + 4, size);
    c->len = 0;
}

static int next_chunk(Conn *c, char *chunk) {
    char head[160], event[1024];
    int last = ++c->sent == c->wanted;
    snprintf(head, sizeof head, "data: {\"id\":\"cmpl-0123456789abcdef\",\"object\":\"%s\",\"created\":1,"
             "\"model\":\"m\",\"choices\":[", c->chat ? "chat.completion.chunk" : "text_completion");
    int n = sprintf(event, "%s{\"index\":0,%s,\"logprobs\":null,\"finish_reason\":%s}]}\n\n", head,
                    c->chat ? "\"delta\":{\"content\":\" the\"}" : "\"text\":\" the\"", last ? "\"length\"" : "null");
    if (last)
        n += sprintf(event + n, "%s],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d}}"
                     "\n\ndata: [DONE]\n\n", head, c->prompt_tokens, c->sent, c->prompt_tokens + c->sent);
    return sprintf(chunk, "%x\r\n%s\r\n%s", n, event, last ? "0\r\n\r\n" : "");
}

static void emit(Timer t) {
    Conn *c = &conns[t.fd];
    if (c->generation != t.generation) return;
    static char chunks[1100 * MAX_BURST];
    int n = 0, events = 0;
    for (int most = c->sent ? burst_events : 1; events < most && c->sent < c->wanted; events++)
        n += next_chunk(c, chunks + n);
    double at = now();
    if (write(t.fd, chunks, n) != n) return drop(t.fd);
    tokens += c->wanted >= MIN_TOKENS ? events : 0;
    if (c->sent == 1) c->first = at;
    if (c->sent < c->wanted) return push((Timer){t.due + itl * burst_events, t.fd, t.generation});
    if (done < MAX_SAMPLES && c->wanted >= MIN_TOKENS)
        ttfts[done] = c->first - c->arrived, tpots[done++] = (at - c->first) / (c->sent - 1 ?: 1);
    c->streaming = 0, active--, ended = at;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) return fprintf(stderr, "usage: metronome PORT TTFT_MS ITL_MS [EVENTS_A_WRITE]\n"), 2;
    if (argc == 5 && ((burst_events = atoi(argv[4])) < 1 || burst_events > MAX_BURST)) return 2;
    ttft = atof(argv[2]) / 1e3, itl = atof(argv[3]) / 1e3;
    signal(SIGPIPE, SIG_IGN);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_FD, MAX_FD});
    int one = 1, door = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), poll = epoll_create1(0);
    int clock = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    setsockopt(door, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
    setsockopt(door, SOL_SOCKET, SO_TIMESTAMPNS, &one, sizeof one);
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
    if (bind(door, (void *)&address, sizeof address) || listen(door, 8192)) return perror("listen"), 1;
    epoll_ctl(poll, EPOLL_CTL_ADD, door, &(struct epoll_event){EPOLLIN, {.fd = door}});
    epoll_ctl(poll, EPOLL_CTL_ADD, clock, &(struct epoll_event){EPOLLIN, {.fd = clock}});
    for (struct epoll_event ready[256];;) {
        for (int burst = 0; burst < 16 && timers && heap[0].due <= now(); burst++) emit(pop());
        int behind = timers && heap[0].due <= now();
        if (!behind) {
            double due = timers ? heap[0].due : now() + 3600;
            timerfd_settime(clock, TFD_TIMER_ABSTIME, &(struct itimerspec){{0}, {due, (due - (long)due) * 1e9}}, 0);
        }
        for (int i = epoll_wait(poll, ready, 256, behind ? 0 : -1); i-- > 0;) {
            int fd = ready[i].data.fd;
            if (fd == clock) continue;
            if (fd != door) { receive(fd); continue; }
            while ((fd = accept(door, 0, 0)) >= 0) {
                setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof one);
                epoll_ctl(poll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
            }
        }
    }
}
