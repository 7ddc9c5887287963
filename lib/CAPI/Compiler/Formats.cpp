// The formats that kb-run and its callers must read alike.

#include "../Common.h"
#include "Forks.h"
#include "Text.h"

#include "kb/CAPI/Bench.h"
#include "kb/Record/Digest.h"
#include "kb/Workload/Reader.h"

using namespace kb;
using namespace kb::capi;

static kb_status give(Expected<std::string> text, const char **result) {
  *result = text ? keepText(std::move(*text)) : nullptr;
  return report(text.takeError());
}

kb_status kb_trace_rows(const void *bytes, size_t size, const char **json) {
  KB_ENTER();
  if (!bytes || !json)
    return reportNull(__func__);
  return give(traceRowsAsJson({static_cast<const char *>(bytes), size}), json);
}

kb_status kb_document_digest(const char *document, const char **digest) {
  if (!document || !digest)
    return reportNull(__func__);
  Expected<llvm::json::Value> value = llvm::json::parse(document);
  const llvm::json::Object *object = value ? value->getAsObject() : nullptr;
  if (object)
    return give(record::digestOfDocument(*object), digest);
  return give(invalid("the document is no JSON object. {0}",
                      llvm::toString(value.takeError())),
              digest);
}
