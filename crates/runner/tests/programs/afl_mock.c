/* A persistent AFL++ fork server with a dictionary, in either handshake, that can also misbehave. */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

uint8_t *__afl_area_ptr;
const char *mode = "##SIG_AFL_PERSISTENT##";
static const char dictionary[] = "\3GET\5magic";
enum { MAP_SIZE = 300, DICTIONARY_SIZE = sizeof dictionary - 1 };

static void say(uint32_t word) {
  if (write(199, &word, 4) != 4) _exit(1);
}

static uint32_t hear(void) {
  uint32_t word;
  if (read(198, &word, 4) != 4) _exit(1);
  return word;
}

static void say_dictionary(void) {
  say(DICTIONARY_SIZE);
  if (write(199, dictionary, DICTIONARY_SIZE) != DICTIONARY_SIZE) _exit(1);
}

static void shake_hands(void) {
#ifdef HELLO
  say(HELLO);
  if (hear() != ~(uint32_t)HELLO) _exit(2);
  say(0x803);
  say(MAP_SIZE);
  say_dictionary();
  say(HELLO);
#else
  say(0xd1000001u | (MAP_SIZE - 1) << 1);
  if (hear() != 0x91000001u) _exit(2);
  say_dictionary();
#endif
}

static void run_inputs(const uint8_t *input) {
  close(198);
  close(199);
  for (int armed = 0;; raise(SIGSTOP)) {
    const uint8_t first = input[4];
    __afl_area_ptr[first]++;
    if (first == '1') armed = 1;
    if (first == '2' && armed) abort();
    if (first == 'k') kill(getppid(), SIGKILL);
    if (first == 's') kill(getppid(), SIGSTOP);
  }
}

int main(void) {
  __afl_area_ptr = shmat(atoi(getenv("__AFL_SHM_ID")), NULL, 0);
  const uint8_t *input = shmat(atoi(getenv("__AFL_SHM_FUZZ_ID")), NULL, 0);
  shake_hands();
  int status = 0;
  for (pid_t child = 0;;) {
    if (hear() && WIFSTOPPED(status)) waitpid(child, &status, 0);
    if (WIFSTOPPED(status)) {
      say(child);
      kill(child, SIGCONT);
    } else if ((child = fork()) == 0) {
      usleep(20000); /* lets the server name the child first */
      run_inputs(input);
    } else {
      say(child);
    }
    waitpid(child, &status, WUNTRACED);
    say(status);
  }
}
