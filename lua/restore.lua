-- Puts back the usage of a reply that Redis gave before it lost its data.
--
-- Each instance sends the last reply that it had, in no order. A restored value is dated to its
-- reply, which is before the loss, so a value with a later date has been changed by a request.

return function(algorithm)
  return function(value, now, _, used, answered_at, ...)
    local room, _, _, _, changed_at, is_borrowed = algorithm(value, answered_at, 'peek', 0, 0, ...)
    if not room then
      return
    end
    local _, as_answered = algorithm(false, answered_at, 'add', used, 0, ...)
    local missing = room - algorithm(as_answered, changed_at, 'peek', 0, 0, ...)

    local lost_at = struct.unpack('<d', ARGV[1], (select(6, ...)))
    if changed_at == answered_at or is_borrowed or changed_at >= lost_at and missing > 0 then
      -- Without a mark, a refund is of the latest usage.
      local action = missing < 0 and 'refund' or 'add'
      return algorithm(value, answered_at, action, math.abs(missing), nil, ...)
    end
    return algorithm(value, now, 'peek', 0, 0, ...)
  end
end
