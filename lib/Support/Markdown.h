// The second half of `plainText`.

#ifndef KB_LIB_SUPPORT_MARKDOWN_H
#define KB_LIB_SUPPORT_MARKDOWN_H

#include <string>

namespace kb {

std::string unwrapMarkdown(std::string text);

} // namespace kb

#endif // KB_LIB_SUPPORT_MARKDOWN_H
