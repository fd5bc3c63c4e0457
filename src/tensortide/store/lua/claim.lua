#!lua flags=allow-oom
-- Shuts out all earlier writers. Replies with the new writer's number.
read_head()
return redis.call('HINCRBY', head, 'writer', 1)
