-- Raises the mark in KEYS[1] to the decimal ARGV[1], and makes it last at least ARGV[2] milliseconds.
local key, value, life = KEYS[1], ARGV[1], ARGV[2]

-- Lua's numbers are floats, so decimals are compared as digits of one width.
local function digits(n)
  local whole, fraction = string.match(n, '(%d+)%.?(%d*)')
  return string.rep('0', 35 - #whole) .. whole .. fraction .. string.rep('0', 30 - #fraction)
end

local function greater(a, b)
  local a_negative, b_negative = string.sub(a, 1, 1) == '-', string.sub(b, 1, 1) == '-'
  if a_negative ~= b_negative then return b_negative end
  if a_negative then return digits(a) < digits(b) end
  return digits(a) > digits(b)
end

local old, left = redis.call('GET', key), redis.call('PTTL', key)
if old and greater(old, value) then value = old end
if left > tonumber(life) then life = string.format('%d', left) end
return redis.call('SET', key, value, 'PX', life)
