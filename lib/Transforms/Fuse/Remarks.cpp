#include "Remarks.h"

#include "kb/Analysis/Locations.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;
using namespace kb;

void kb::remarkRefusal(Operation *op, StringRef action, Operation *other,
                       StringRef reason) {
  if (!op->getContext()->getRemarkEngine())
    return;
  std::string text = "not " + action.str();
  if (other) {
    SmallVector<OperatorUse> uses = operatorsIn(other->getLoc());
    text += " ";
    text += uses.empty() ? other->getName().getStringRef()
                         : uses.back().location.getName().getValue();
  }
  // An operator's name says where the refusal is, and its line where to look.
  SmallVector<OperatorUse> own = operatorsIn(op->getLoc());
  Location place = own.empty() ? op->getLoc() : Location(own.back().location);
  StringRef name = own.empty() ? op->getName().getStringRef()
                               : own.back().location.getName().getValue();
  text += ": " + reason.str();
  remark::missed(firstPlaceIn(place).value_or(place),
                 remark::RemarkOpts::name(name).category("fusion"))
      << remark::reason("{0}", text);
}
