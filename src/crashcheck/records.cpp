#include "crashcheck/records.h"

#include <algorithm>

#include "crashcheck/observe.h"
#include "persist/persister.h"

namespace pmfuse::crashcheck {

std::vector<Records::Pending> Records::take_durable() {
  const std::vector<CofferInfo> coffers = engine_.list_coffers();
  std::vector<Pending> durable;
  std::erase_if(pending_, [&](const Pending& record) {
    if (std::ranges::count(coffers, record.coffer, &CofferInfo::root) == 0) return true;
    if (!engine_.persister(record.coffer).is_durable(record.ticket)) return false;
    durable.push_back(record);
    return true;
  });
  return durable;
}

void Records::add_new(Moment now) {
  for (const CofferInfo& coffer : engine_.list_coffers()) {
    for (const Ticket& ticket : engine_.persister(coffer.root).pending()) {
      const bool is_known = std::ranges::any_of(pending_, [&](const Pending& record) {
        return record.coffer == coffer.root && record.ticket == ticket;
      });
      if (!is_known) pending_.push_back({coffer.root, ticket, now});
    }
  }
}

Records::Pending Records::last_of(Moment moment) const {
  const auto last = std::ranges::find(pending_.rbegin(), pending_.rend(), moment, &Pending::moment);
  return last == pending_.rend() ? Pending() : *last;
}

Outcome<> Records::persist(const Pending& record) {
  return must("persisting", engine_.persister(record.coffer).persist(record.ticket));
}

}  // namespace pmfuse::crashcheck
