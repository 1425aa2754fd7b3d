-- Integer arithmetic that stays exact where a product would not fit in a double.

local muldiv = {}

local floor = math.floor
local SAFE = 2 ^ 52

-- The quotient and remainder of (a * b + c) / d, for whole numbers below 2^52. The remainder is
-- always exact, and so is any quotient below 2^53.
function muldiv.divide(a, b, c, d)
  local total = (a + 0.0) * b + c
  if total < SAFE then
    local quotient = floor(total / d)
    return quotient, total - quotient * d
  end

  -- Long multiplication in base two, with both running values held as quotient and remainder.
  -- Adding 0.0 keeps them doubles in Lua 5.4, whose integers would wrap around.
  local quotient, term_quotient = floor(c / d) + 0.0, floor(b / d) + 0.0
  local remainder, term_remainder = c - quotient * d, b - term_quotient * d
  while a > 0 do
    if a % 2 == 1 then
      quotient, remainder = quotient + term_quotient, remainder + term_remainder
      if remainder >= d then
        quotient, remainder = quotient + 1, remainder - d
      end
    end
    a = floor(a / 2)
    term_quotient, term_remainder = term_quotient * 2, term_remainder * 2
    if term_remainder >= d then
      term_quotient, term_remainder = term_quotient + 1, term_remainder - d
    end
  end
  return quotient, remainder
end

function muldiv.divide_up(a, b, c, d)
  local quotient, remainder = muldiv.divide(a, b, c, d)
  return remainder > 0 and quotient + 1 or quotient
end

return muldiv
