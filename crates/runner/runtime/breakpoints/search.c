/* Breakpoints for the search. The fork server has those armed that no input has reached, so a child that finds
   nothing new inherits its code and meets no trap. A child arms more for itself if more is asked of its run.
   It lists the sites that it hits, and protocol/hits.c makes a trace of them. */
#include "breakpoints.h"

const struct cgfuzz_search *search;

static void follow_seen(void) {
  for (size_t module = 0; module < table->module_count; module++)
    for (size_t site = table->modules[module].first, end = table->modules[module].end; site < end; site++)
      if (is_armed[site] == (search->seen[site] != 0)) set_armed(module, site, !is_armed[site]);
}

/* The server calls it before each fork. Nothing is planted until the first call, so start-up runs untouched. */
CGFUZZ_EXPORT void cgfuzz_arm_unseen(const struct cgfuzz_search *given) {
  static uint32_t seen_changes;
  if (!table || table->purpose != FOR_SEARCH || (search && seen_changes == given->hits->seen_changes)) return;
  const bool is_first = !search;
  search = given;
  seen_changes = search->hits->seen_changes;
  follow_seen();
  if (is_first) start_planting();
  protect_code();
}

/* The process that is about to run an input calls it. */
CGFUZZ_EXPORT void cgfuzz_arm_for_input(const struct cgfuzz_search *given) {
  if (!search) cgfuzz_arm_unseen(given); /* it was started anew, and not forked */
  if (!search) return;
  volatile struct cgfuzz_control *control = search->control;
  const uint32_t arming = search->hits->arming;
  for (size_t module = 0; arming & CGFUZZ_ARM_ALL && module < table->module_count; module++)
    for (size_t site = table->modules[module].first, end = table->modules[module].end; site < end; site++)
      if (!is_armed[site]) set_armed(module, site, true);
  for (uint32_t i = 0; arming & CGFUZZ_ARM_WATCHED && i < control->watched && i < CGFUZZ_MAX_WATCHED; i++) {
    const uint32_t site = control->watch[i] >> 8;
    if (site < table->count) set_armed(module_of(site), site, true);
  }
  if (control->flags & (CGFUZZ_LOG_COMPARISONS | CGFUZZ_SCORE)) start_comparisons();
}

/* A leak check runs with signals blocked, and some of a sanitizer that is linked in may have got breakpoints. */
CGFUZZ_EXPORT void cgfuzz_disarm_module_at(uintptr_t address) {
  size_t module = MAX_MODULES;
  if (search) find_site(address, &module);
  if (!search || module >= table->module_count) return;
  for (size_t site = table->modules[module].first, end = table->modules[module].end; site < end; site++) {
    if (is_armed[site]) set_armed(module, site, false);
    disarm_comparisons_of(module, site);
  }
}

/* Several threads may trap at one site before the first has disarmed it. Each then lists it, which does no harm. */
static void note_hit(size_t module, uint32_t site) {
  const uint32_t slot = __atomic_fetch_add(&search->hits->count, 1, __ATOMIC_RELAXED);
  if (slot < CGFUZZ_MAX_HITS) search->hits->sites[slot] = site;
  set_armed(module, site, false);
  arm_comparisons_of(module, site);
}

bool take_site(uintptr_t address, ucontext_t *context) {
  size_t module;
  uint32_t site = search ? find_site(address, &module) : NO_SITE;
  if (site == NO_SITE) return false;
  search->hits->traps++;
  if (address_in(module, table->sites[site].address) != address) return take_comparison(module, site, address, context);
  if (is_armed[site]) note_hit(module, site);
  if (table->sites[site].target) {
    /* The jump's own target is taken at once, which saves a second trap. */
    address = address_in(module, table->sites[site].target);
    PROGRAM_COUNTER(context) = (greg_t)address;
    site = find_site(address, &module);
    if (site == NO_SITE || !is_armed[site] || address_in(module, table->sites[site].address) != address) return true;
    note_hit(module, site);
  }
  /* The block may begin with a comparison, whose breakpoint then stays. */
  if (take_comparison(module, site, address, context)) return true;
  /* Another thread may have written the breakpoint just after this one had disarmed it. */
  if (!is_armed[site]) set_armed(module, site, false);
  return true;
}
