package redisproxy

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"stockgate/internal/common/config"
	"stockgate/internal/common/number"
	redisstore "stockgate/lockmgr/redis"
)

// Verify reaches Redis with the proxy's own account, and rejects a server that the proxy cannot protect.
func Verify(ctx context.Context, cfg *config.Config) error {
	client := redisstore.Open(cfg.Redis.Backend)
	defer client.Close()
	key := "redis.address"
	info, err := client.Info(ctx, "server").Result()
	switch {
	case redis.HasErrorPrefix(err, "NOAUTH") || redis.HasErrorPrefix(err, "WRONGPASS") || redis.HasErrorPrefix(err, "NOPERM"):
		key, err = "redis.user", fmt.Errorf("%w; set redis.user and redis.password to an account that may run INFO", err)
	case strings.Contains(info, "_mode:cluster"):
		err = errors.New("this is a node of a Redis Cluster, which is not supported: its clients go to the other nodes directly, past the proxy")
	case strings.Contains(info, "_mode:sentinel"):
		err = errors.New("this is a Sentinel; give the address of the Redis that holds the stock")
	}
	if err != nil {
		return config.Problems{cfg.Source.Problem(key, "redis: "+err.Error())}
	}
	return nil
}

// Survey is what the keys under one rule hold now, in database 0.
type Survey struct {
	Numbers, OutOfBounds, Texts int
	// SomeOut and SomeText name a key of each kind.
	SomeOut, SomeText string
}

// SurveyKeys looks at the keys of each rule, and changes nothing.
func SurveyKeys(ctx context.Context, cfg *config.Config) ([]Survey, error) {
	const page = 1000
	client := redisstore.Open(cfg.Redis.Backend)
	defer client.Close()
	surveys := make([]Survey, len(cfg.Keys))
	for i, rule := range newRuleSet(cfg).all {
		for cursor, begun := uint64(0), false; cursor != 0 || !begun; begun = true {
			keys, next, err := client.Scan(ctx, cursor, rule.Key, page).Result()
			if cursor = next; err == nil {
				err = surveys[i].add(ctx, client.Pipeline(), rule, keys)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return surveys, nil
}

func (s *Survey) add(ctx context.Context, pipeline redis.Pipeliner, rule *keyRule, keys []string) error {
	held := make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		if rule.Field == "" {
			held[i] = pipeline.Get(ctx, key)
		} else {
			held[i] = pipeline.HGet(ctx, key, rule.Field)
		}
	}
	_, _ = pipeline.Exec(ctx) // each command has its own error
	for i, key := range keys {
		text, err := held[i].Result()
		switch value := valueOf(text); {
		case errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE"):
		case err != nil:
			return err
		case value.IsWord():
			s.Texts, s.SomeText = s.Texts+1, key
		case rule.limits.Crossed(number.Number{}, value):
			s.Numbers, s.OutOfBounds, s.SomeOut = s.Numbers+1, s.OutOfBounds+1, key
		default:
			s.Numbers++
		}
	}
	return nil
}
